//! The syntax of policies and of Consul's files: version 1 of HCL, or JSON.
//!
//! Nomad and Consul read HCL 1, which allows commas, quoted keys and several attributes or blocks on a line.
//! The HCL crates read version 2, and refuse those. With `:` for `=`, JSON is the same grammar.

use crate::Quoted;

/// Well above any document that means something.
const MAX_DEPTH: usize = 16;

/// `key "label" { … }` or `key = value`.
#[derive(Debug, Clone)]
pub struct Item<'a> {
    pub line: u32,
    pub key: &'a str,
    pub labels: Vec<&'a str>,
    pub value: Value<'a>,
}

#[derive(Debug, Clone)]
pub enum Value<'a> {
    /// Quoted or bare, with its line.
    Text(u32, &'a str),
    List(Vec<Value<'a>>),
    Body(Vec<Item<'a>>),
    Null,
}

/// A line, and what is wrong there.
pub type Mistake = (u32, String);

pub fn parse(text: &str) -> Result<Vec<Item<'_>>, Mistake> {
    let mut input = Input { rest: text.trim_start_matches('\u{feff}'), line: 1 };
    let items =
        if input.take('{')? { input.body(Some(input.line), 1)? } else { input.body(None, 0)? };
    if input.peek()?.is_some() { Err(input.unexpected("the end")) } else { Ok(items) }
}

struct Input<'a> {
    rest: &'a str,
    line: u32,
}

impl<'a> Input<'a> {
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        let breaks = taken.matches(['\n', '\r']).count() - taken.matches("\r\n").count();
        self.rest = rest;
        self.line += breaks as u32;
        taken
    }

    /// The next character after spaces and comments.
    fn peek(&mut self) -> Result<Option<char>, Mistake> {
        loop {
            self.advance(self.rest.len() - self.rest.trim_start().len());
            let comment = if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.rest.find(['\n', '\r']).unwrap_or(self.rest.len())
            } else if let Some(inside) = self.rest.strip_prefix("/*") {
                inside.find("*/").ok_or((self.line, "this comment is never closed".to_owned()))?
                    + "/**/".len()
            } else {
                return Ok(self.rest.chars().next());
            };
            self.advance(comment);
        }
    }

    fn take(&mut self, mark: char) -> Result<bool, Mistake> {
        let is_next = self.peek()? == Some(mark);
        self.advance(if is_next { mark.len_utf8() } else { 0 });
        Ok(is_next)
    }

    fn unexpected(&self, expected: &str) -> Mistake {
        let found = match self.rest.split_whitespace().next() {
            Some(word) if word.starts_with(['\'', '“', '”', '‘', '’']) => {
                format!("{}; use straight double quotes", Quoted(word))
            }
            Some(word) => Quoted(word).to_string(),
            None => "the end".into(),
        };
        (self.line, format!("expected {expected}, and found {found}"))
    }

    /// A quoted text or a bare word. Its escapes stay as they are written.
    fn text(&mut self) -> Result<Option<&'a str>, Mistake> {
        if !self.take('"')? {
            let is_word = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            let word = self.advance(self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len()));
            return Ok(Some(word).filter(|word| !word.is_empty()));
        }
        let mut is_escaped = false;
        let end = self.rest.find(|c| {
            let ends = c == '\n' || (c == '"' && !is_escaped);
            is_escaped = c == '\\' && !is_escaped;
            ends
        });
        let end = end.filter(|&end| self.rest[end..].starts_with('"'));
        let text =
            self.advance(end.ok_or((self.line, "this text lacks its closing quote".to_owned()))?);
        self.advance(1);
        Ok(Some(text))
    }

    /// `opened` is the line of its brace, unless it is the whole text.
    fn body(&mut self, opened: Option<u32>, depth: usize) -> Result<Vec<Item<'a>>, Mistake> {
        let mut items = Vec::new();
        loop {
            match (self.peek()?, opened) {
                (None, None) => return Ok(items),
                (None, Some(line)) => return Err((line, "this { is never closed".into())),
                (Some('}'), Some(_)) => return self.take('}').map(|_| items),
                _ => items.push(self.item(depth)?),
            }
            self.take(',')?;
        }
    }

    fn item(&mut self, depth: usize) -> Result<Item<'a>, Mistake> {
        let line = self.line;
        let mut labels = Vec::new();
        let key = self.text()?.ok_or_else(|| self.unexpected("a name"))?;
        while let Some(label) = self.text()? {
            labels.push(label);
        }
        let is_assigned = self.take('=')? || self.take(':')?;
        if self.peek()? != Some('{') && !(is_assigned && labels.is_empty()) {
            return Err((line, self.unexpected(&format!("= or {{ after {}", Quoted(key))).1));
        }
        Ok(Item { line, key, labels, value: self.value(depth + 1)? })
    }

    fn value(&mut self, depth: usize) -> Result<Value<'a>, Mistake> {
        if depth > MAX_DEPTH {
            return Err((self.line, "this is nested too deeply".into()));
        }
        if self.take('{')? {
            return self.body(Some(self.line), depth).map(Value::Body);
        }
        if !self.take('[')? {
            let line = self.line;
            let is_bare = !self.rest.starts_with('"');
            let text = self.text()?.ok_or_else(|| self.unexpected("a value"))?;
            return Ok(if is_bare && text == "null" {
                Value::Null
            } else {
                Value::Text(line, text)
            });
        }
        let mut values = Vec::new();
        while !self.take(']')? {
            values.push(self.value(depth + 1)?);
            if !self.take(',')? && self.peek()? != Some(']') {
                return Err(self.unexpected(", or ]"));
            }
        }
        Ok(Value::List(values))
    }
}

/// The JSON that stands for `items`. Every value is text, and a key that repeats gives a list.
pub fn to_json(items: &[Item]) -> Result<serde_json::Value, Mistake> {
    use serde_json::Value as Json;
    fn convert(value: &Value) -> Result<Json, Mistake> {
        match value {
            Value::Text(line, text) => unescaped(*line, text).map(Json::String),
            Value::List(values) => values.iter().map(convert).collect(),
            Value::Body(items) => to_json(items),
            Value::Null => Ok(Json::Null),
        }
    }
    fn unescaped(line: u32, text: &str) -> Result<String, Mistake> {
        serde_json::from_str(&format!("\"{}\"", text.replace('\t', "\\t")))
            .map_err(|_| (line, format!("{} has an escape that is not JSON's", Quoted(text))))
    }
    let mut object = serde_json::Map::new();
    for Item { line, key, labels, value } in items {
        if let Some(label) = labels.first() {
            return Err((
                *line,
                format!("{} takes no label, such as {}", Quoted(key), Quoted(label)),
            ));
        }
        let key = unescaped(*line, key)?;
        let as_list = |value| if let Json::Array(values) = value { values } else { vec![value] };
        let value = match object.remove(&key) {
            Some(earlier) => as_list(earlier).into_iter().chain(as_list(convert(value)?)).collect(),
            None => convert(value)?,
        };
        object.insert(key, value);
    }
    Ok(object.into())
}
