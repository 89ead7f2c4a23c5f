//! A server's address, as people type it.

use pullback::{Error, Result};
use ureq::http::Uri;

/// `url` with `http://` before it and no slash after it.
pub fn normalised(url: &str) -> Result<String> {
    let refuse = |reason: &str| Err(Error::invalid("url", format!("{url:?} {reason}")));
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    if !scheme.eq_ignore_ascii_case("http") {
        return refuse("must begin with http://; to reach any other server, forward a local port");
    }
    let full = format!("http://{}", rest.trim_end_matches('/'));
    let is_usable = |uri: Uri| {
        let (authority, host) = (uri.authority()?.as_str(), uri.host()?);
        // A port that is no number would otherwise be taken as 80.
        let has_port = !authority.ends_with(host);
        Some(!host.is_empty() && has_port == uri.port().is_some())
    };
    if full.contains(['?', '#', '@']) || full.parse().ok().and_then(is_usable) != Some(true) {
        return refuse("is not an address such as http://localhost:4242");
    }
    Ok(full)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_completed_or_refused() {
        for typed in ["localhost:4242", " HTTP://localhost:4242/ ", "http://localhost:4242//"] {
            assert_eq!(normalised(typed).unwrap(), "http://localhost:4242");
        }
        assert_eq!(normalised("[::1]:80/models/").unwrap(), "http://[::1]:80/models");
        for typed in ["", "https://localhost", "localhost:port", "localhost:70000", "a b", ":80"] {
            assert!(normalised(typed).unwrap_err().to_string().starts_with("url"), "{typed}");
        }
    }
}
