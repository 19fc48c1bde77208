//! A container's volume in Compose's short form, `SOURCE:TARGET[:OPTIONS]`.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Volume<'a> {
    pub source: &'a str,
    pub target: &'a str,
    /// This may hold several, with commas between them.
    pub option: Option<&'a str>,
}

impl<'a> Volume<'a> {
    /// The source ends at the first colon outside `${…}`. `None` if there is no such colon.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (source, rest) = split_at_colon(text)?;
        Some(match split_at_colon(rest) {
            Some((target, option)) => Self { source, target, option: Some(option) },
            None => Self { source, target: rest, option: None },
        })
    }

    /// `None` for a named volume.
    pub fn host_path(&self) -> Option<&'a str> {
        Some(self.source).filter(|source| source.starts_with('/'))
    }

    pub fn options(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.option.into_iter().flat_map(|all| all.split(','))
    }

    pub fn is_read_only(&self) -> bool {
        self.options().any(|option| option == "ro")
    }
}

fn split_at_colon(text: &str) -> Option<(&str, &str)> {
    let mut is_inside = false;
    let (at, _) = text.char_indices().find(|&(at, mark)| {
        is_inside = text[at..].starts_with("${") || is_inside && mark != '}';
        mark == ':' && !is_inside
    })?;
    Some((&text[..at], &text[at + 1..]))
}
