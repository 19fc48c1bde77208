use std::net::{Ipv4Addr, SocketAddr};

/// Whether `text` is a DNS name. One that ends in a number is a mistyped IP address.
pub(crate) fn is_host_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_');
        (1..=63).contains(&label.len()) && is_plain
    };
    let ends_in_number = name.rsplit('.').take(1).any(|l| l.bytes().all(|b| b.is_ascii_digit()));
    name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number
}

/// Accepts a server's address: `host:port`, with brackets around an IPv6 address.
pub fn check_host_port(text: &str) -> Result<(), String> {
    let is_named = text.rsplit_once(':').is_some_and(|(host, port)| {
        let is_port = port.bytes().all(|b| b.is_ascii_digit()) && port.parse::<u16>().is_ok();
        is_port && (is_host_name(host) || host.parse::<Ipv4Addr>().is_ok())
    });
    if is_named || text.parse::<SocketAddr>().is_ok() {
        return Ok(());
    }
    Err(format!("{} is not HOST:PORT, such as 127.0.0.1:7647", crate::Quoted(text)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    #[test]
    fn takes_names_and_addresses_with_a_port_and_nothing_else() {
        for good in ["a:1", "db_1.example.test.:7647", "10.0.0.1:7647", "[::1]:7647"] {
            assert_eq!(super::check_host_port(good), Ok(()));
        }
        for bad in
            ["", "a", "a:", ":1", "a:65536", "a:+1", "http://a:1", "::1:7647", "10.0.0.256:1"]
        {
            assert!(super::check_host_port(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn an_accepted_address_is_a_whole_authority(text in r"[a1.:\[\]/@_-]{0,8}:[0-9]{0,2}|\PC{0,8}") {
            if super::check_host_port(&text).is_ok() {
                let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{text}"));
                prop_assert_eq!(endpoint.unwrap().uri().authority().unwrap().as_str().to_owned(), text);
            }
        }
    }
}
