use aws_sdk_ec2::Client as Ec2;
use futures::future::join_all;
use joiner_cloud::Cloud;
use serde_json::json;

use crate::account::*;

#[tokio::test(start_paused = true)]
async fn subnet_terms_are_ored_and_the_roomiest_comes_first() {
    let mut account = Account::new();
    let calls = serve!(account, Ec2::describe_subnets, |input, _| {
        let (items, next) = match (values(input.filters(), "subnet-id").is_empty(), input.next_token()) {
            (true, None) => (subnet_item("subnet-a", ZONES[0], 5), "<nextToken>2</nextToken>"),
            _ => (subnet_item("subnet-b", ZONES[1], 9), ""),
        };
        xml!("DescribeSubnets", "<subnetSet>{items}</subnetSet>{next}")
    });
    let terms = json!([{ "tags": { "tier": "a,b", "team": "*" } }, { "id": "subnet-b", "tags": { "unread": "x" } }]);
    let findings = account.connect().await.resolve_class(&class(json!({ "subnetSelectorTerms": terms })), &[]).await;

    let ids: Vec<_> = findings.subnets.unwrap().into_iter().map(|subnet| subnet.id).collect();
    assert_eq!(ids, ["subnet-b", "subnet-a"]);
    let filters: Vec<_> =
        calls.all().into_iter().filter(|it| it.next_token.is_none()).flat_map(|it| it.filters.unwrap()).collect();
    assert_eq!(values(&filters, "tag:tier"), ["a,b"]);
    assert_eq!(values(&filters, "tag-key"), ["team"]);
    assert_eq!(filters.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_empty_term_selects_nothing_rather_than_everything() {
    let spec = json!({ "subnetSelectorTerms": [{ "tags": {} }], "securityGroupSelectorTerms": [{ "name": "" }] });
    let findings = Account::new().connect().await.resolve_class(&class(spec), &[]).await;

    assert_eq!(reason(&findings.subnets), "SubnetsNotFound");
    assert_eq!(reason(&findings.security_groups), "SecurityGroupsNotFound");
    assert_eq!(reason(&findings.validation), "DependenciesNotReady");
}

#[tokio::test(start_paused = true)]
async fn a_failed_lookup_is_no_verdict_and_spares_the_others() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_security_groups, |_, _| ec2_error(503, "RequestLimitExceeded"));
    let findings = account.connect().await.resolve_class(&class(json!({})), &[]).await;

    let verdicts = [reason(&findings.security_groups), reason(&findings.validation), reason(&findings.subnets)];
    assert_eq!(verdicts, ["no verdict", "no verdict", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn classes_that_select_alike_share_their_lookups_and_their_trial() {
    let mut account = Account::new();
    let groups = serve!(account, Ec2::describe_security_groups, |_, _| {
        xml!("DescribeSecurityGroups", "<securityGroupInfo><item><groupId>sg-1</groupId></item></securityGroupInfo>")
    });
    let trials = serve!(account, Ec2::run_instances, |_, _| ec2_error(412, "DryRunOperation"));
    let cloud = account.connect().await;
    let mut classes = vec![class(json!({})); 20];
    for (number, class) in classes.iter_mut().enumerate() {
        class.metadata.name = Some(format!("class-{number}"));
    }

    let findings = join_all(classes.iter().map(|class| cloud.resolve_class(class, &[]))).await;
    assert!(findings.iter().all(|findings| findings.validation.is_ok()));
    assert_eq!((groups.count(), trials.count()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_survey_finds_the_subnets_that_give_public_addresses_and_seldom_asks() {
    let mut account = Account::new();
    let calls = serve!(account, Ec2::describe_subnets, |_, _| {
        let public = "<mapPublicIpOnLaunch>true</mapPublicIpOnLaunch></item>";
        let items = subnet_item("subnet-a", ZONES[0], 5).replace("</item>", public);
        let private = subnet_item("subnet-b", ZONES[1], 5);
        xml!("DescribeSubnets", "<subnetSet>{items}{private}</subnetSet>")
    });
    let cloud = account.connect().await;
    for _ in 0..2 {
        assert_eq!(cloud.survey(&class(json!({}))).await.unwrap().public_zones, [ZONES[0].into()].into());
        tokio::time::advance(std::time::Duration::from_mins(10)).await;
    }
    let private = class(json!({ "associatePublicIPAddress": false }));
    assert!(cloud.survey(&private).await.unwrap().public_zones.is_empty());
    assert_eq!(calls.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn security_groups_are_read_again_at_their_own_interval() {
    let mut account = Account::new();
    account.settings.security_group_refresh_interval = std::time::Duration::from_mins(5);
    let calls = serve!(account, Ec2::describe_security_groups, |_, _| xml!("DescribeSecurityGroups", ""));
    let (cloud, mut counts) = (account.connect().await, Vec::new());
    for _ in 0..4 {
        cloud.resolve_class(&class(json!({})), &[]).await;
        counts.push(calls.count());
        tokio::time::advance(std::time::Duration::from_mins(2)).await;
    }
    assert_eq!(counts, [1, 1, 1, 2]);
}
