//! Counts and times the requests to the API server, under client-go's names.

use std::time::Duration;

use http::Method;
use metrics::{counter, histogram};

pub(super) fn count(method: &Method, path: &str, code: String, took: Duration) {
    counter!("client_go_request_total", "code" => code, "method" => method.to_string()).increment(1);
    let [group, version, kind, subresource] = subject(path);
    let labels = [
        ("verb", method.as_str()),
        ("group", group),
        ("version", version),
        ("kind", kind),
        ("subresource", subresource),
    ];
    histogram!("client_go_request_duration_seconds", &labels.map(|(key, value)| (key, value.to_owned()))).record(took);
}

/// The group, version, resource and subresource of a path. No name is among them, so they are few.
fn subject(path: &str) -> [&str; 4] {
    let parts: Vec<_> = path.split('?').next().unwrap_or(path).split('/').skip(1).collect();
    let (group, version, rest) = match parts.as_slice() {
        ["api", version, rest @ ..] => ("", *version, rest),
        ["apis", group, version, rest @ ..] => (*group, *version, rest),
        _ => return [""; 4],
    };
    let rest = if rest.len() > 2 && rest[0] == "namespaces" { &rest[2..] } else { rest };
    let part = |index: usize| rest.get(index).copied().unwrap_or_default();
    [group, version, part(0), part(2)]
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_becomes_a_label() {
        for (path, subject) in [
            ("/api/v1/namespaces/shop/pods/cart/eviction", ["", "v1", "pods", "eviction"]),
            ("/api/v1/pods?fieldSelector=a/b/c", ["", "v1", "pods", ""]),
            ("/api/v1/namespaces/shop", ["", "v1", "namespaces", ""]),
            ("/apis/karpenter.sh/v1/nodeclaims/web-1/status", ["karpenter.sh", "v1", "nodeclaims", "status"]),
            ("/version", [""; 4]),
        ] {
            assert_eq!(super::subject(path), subject);
        }
    }
}
