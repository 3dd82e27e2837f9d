//! Any user data either joins the node or is refused with a reason. `PROPTEST_CASES` makes a long run.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use joiner_cloud::{Cloud, LaunchError};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::account::*;

const MIME: &str = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n";
const PIECES: [&str; 24] = [
    "--B\n",
    "--B--\n",
    "--//\n",
    "--//--",
    "\n",
    "\r\n",
    " ",
    "Content-Type: text/x-shellscript\n\n",
    "Content-Type: application/node.eks.aws\n\n",
    "Content-Type: multipart/mixed; boundary=\"//\"\n\n",
    "Content-Transfer-Encoding: base64\n",
    "#!/bin/bash\n",
    "apiVersion: v1\n",
    "kind: NodeConfig\n",
    "a: &a [*a]\n",
    "[settings.kubernetes]\n",
    "[settings.kubernetes.node-labels]\n",
    "[[settings.bootstrap-commands]]\n",
    "settings = 1\n",
    "cluster-name = 'other'\n",
    "x = \"$(a) \\u0000\"\n",
    "</powershell>",
    "'",
    "\u{feff}",
];

fn joins(family: &str, text: &str) -> bool {
    let last_part = || {
        let document = mailparse::parse_mail(text.as_bytes()).unwrap();
        document.subparts.last().unwrap().get_body().unwrap()
    };
    match family {
        "AL2023" => serde_saphyr::from_str::<Value>(&last_part()).unwrap()["spec"]["cluster"]["name"] == "shop",
        "AL2" => last_part().starts_with("#!/bin/bash -xe") && last_part().contains("bootstrap.sh 'shop'"),
        "Bottlerocket" => {
            text.parse::<toml::Table>().unwrap()["settings"]["kubernetes"]["cluster-name"].as_str() == Some("shop")
        }
        _ => text.split("</powershell>").next().unwrap().contains("-EKSClusterName 'shop'"),
    }
}

#[test]
fn merged_user_data_parses_and_ends_with_the_nodes_own_settings() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let piece = prop_oneof![5 => select(&PIECES[..]).prop_map(String::from), 1 => "(?s).{0,4}"];
    let text = (select(&["", MIME][..]), prop::collection::vec(piece, 0..10))
        .prop_map(|(head, rest)| head.to_owned() + &rest.concat());
    let families = select(&["AL2023", "AL2", "Bottlerocket", "Windows2022"][..]);
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() };
    let mut account = Account::new();
    let templates = account.serve_templates();
    let cloud = runtime.block_on(account.connect());

    let outcome = TestRunner::new(config).run(&(families, text), |(family, text)| {
        let spec = json!({ "amiFamily": family, "userData": text, "instanceStorePolicy": "RAID0", "kubelet": { "maxPods": 9 } });
        match runtime.block_on(cloud.launch(&request(&cloud, class(spec)))) {
            // A template that an earlier case made is not made again.
            Ok(_) => {
                for template in templates.take() {
                    let encoded = template.launch_template_data.unwrap().user_data.unwrap();
                    let merged = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
                    prop_assert!(joins(family, &merged), "{merged}");
                }
            }
            Err(error) => {
                let is_explained = matches!(error, LaunchError::Rejected { reason: "InvalidUserData", .. });
                prop_assert!(is_explained, "{error}");
            }
        }
        Ok(())
    });
    outcome.unwrap();
}
