//! Windows: the user's PowerShell, then a call to the image's bootstrap script.

use super::{Node, UserDataError, flags};

const BOOTSTRAP: &str = r#"& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1""#;

pub fn render(node: &Node) -> Result<String, UserDataError> {
    let kubelet_flags = flags::all(node);
    let parameters = [
        ("EKSClusterName", Some(node.cluster.name.as_str())),
        ("APIServerEndpoint", Some(node.cluster.endpoint.as_str())),
        ("Base64ClusterCA", node.cluster.certificate_authority.as_deref()),
        ("KubeletExtraArgs", Some(kubelet_flags.as_str())),
        ("DNSClusterIP", node.dns()),
    ];
    let parameters: String =
        parameters.into_iter().filter_map(|(name, value)| Some(format!(" -{name} {}", quote(value?)))).collect();
    let script = format!("{}\n{BOOTSTRAP}{parameters}", node.own_text());
    if script.contains("</powershell>") {
        let cause = "</powershell> would end the script before the node joins; leave the tags out".into();
        return Err(UserDataError::Unparsable { format: "PowerShell", cause });
    }
    Ok(format!("<powershell>\n{script}\n</powershell>"))
}

/// PowerShell also ends a string at a typographic quote.
fn quote(word: &str) -> String {
    let times = |c| if matches!(c, '\'' | '\u{2018}'..='\u{201b}') { 2 } else { 1 };
    format!("'{}'", word.chars().flat_map(|c| std::iter::repeat_n(c, times(c))).collect::<String>())
}
