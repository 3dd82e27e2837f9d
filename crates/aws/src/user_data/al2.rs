//! Amazon Linux 2: the user's scripts, then a call to the image's bootstrap script.

use super::mime::{self, Part};
use super::{Node, UserDataError, flags};

const PRELUDE: &str =
    "#!/bin/bash -xe\nexec > >(tee /var/log/user-data.log | logger -s -t user-data 2>/dev/console) 2>&1\n";

pub fn render(node: &Node) -> Result<String, UserDataError> {
    let mut parts = mime::parts(node.own_text(), |_| Some(mime::SHELL))?;
    parts.push(Part::new(mime::SHELL, &format!("{PRELUDE}{}\n", bootstrap(node))));
    Ok(mime::join(&parts))
}

fn bootstrap(node: &Node) -> String {
    let kubelet_flags = flags::all(node);
    let options = [
        ("apiserver-endpoint", Some(node.cluster.endpoint.as_str())),
        ("b64-cluster-ca", node.cluster.certificate_authority.as_deref()),
        ("ip-family", node.dns().filter(|address| address.contains(':')).and(Some("ipv6"))),
        ("dns-cluster-ip", node.dns()),
        ("use-max-pods", Some("false")),
        ("kubelet-extra-args", Some(kubelet_flags.as_str())),
        ("local-disks", node.uses_raid0().then_some("raid0")),
    ];
    let options = options.into_iter().filter_map(|(name, value)| Some(format!(" \\\n  --{name} {}", quote(value?))));
    format!("/etc/eks/bootstrap.sh {}{}", quote(&node.cluster.name), options.collect::<String>())
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
