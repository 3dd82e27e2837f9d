use aws_sdk_ec2::Client as Ec2;
use aws_sdk_ec2::operation::describe_instances::DescribeInstancesInput;
use futures::future::join_all;
use joiner_cloud::{Cloud, Termination};

use crate::account::*;

/// Every instance runs, unless its id says otherwise.
fn serve_by_id(account: &mut Account) -> Calls<DescribeInstancesInput> {
    serve!(account, Ec2::describe_instances, |input, _| {
        let item = |id| match id {
            "i-unknown" => String::new(),
            "i-terminated" => instance_item(id, "terminated", "shop"),
            "i-leaving" => instance_item(id, "shutting-down", "shop"),
            "i-foreign" => instance_item(id, "running", "other"),
            _ => instance_item(id, "running", "shop"),
        };
        let items: String = values(input.filters(), "instance-id").into_iter().map(item).collect();
        xml!("DescribeInstances", "<reservationSet>{items}</reservationSet>")
    })
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_whole_or_fails() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_instances, |_, earlier| {
        let (id, next) = match earlier {
            0 | 2 => ("i-2", "<nextToken>more</nextToken>"),
            1 => ("i-1", ""),
            _ => return ec2_error(503, "RequestLimitExceeded"),
        };
        xml!("DescribeInstances", "<reservationSet>{}</reservationSet>{next}", instance_item(id, "running", "shop"))
    });
    let cloud = account.connect().await;

    assert_eq!(cloud.list().await.unwrap().iter().map(|it| &it.id).collect::<Vec<_>>(), ["i-1", "i-2"]);
    assert_eq!(cloud.list().await.unwrap_err().code, "RequestLimitExceeded");
}

#[tokio::test(start_paused = true)]
async fn concurrent_lookups_share_calls_within_ec2s_limit_on_filters() {
    let mut account = Account::new();
    let calls = serve_by_id(&mut account);
    let cloud = account.connect().await;
    let mut ids: Vec<_> = (0..248).map(|number| format!("i-{number}")).collect();
    ids.extend(["i-unknown", "i-terminated", "i-*"].map(String::from));

    let found = join_all(ids.iter().map(|id| cloud.get(id))).await;
    assert!(ids.iter().zip(&found).take(248).all(|(id, found)| found.as_ref().unwrap().as_ref().unwrap().id == *id));
    assert_eq!(found[248..], [Ok(None), Ok(None), Ok(None)]);
    let sizes: Vec<_> = calls.all().iter().map(|input| values(input.filters(), "instance-id").len()).collect();
    assert_eq!(sizes, [200, 50]);
}

#[tokio::test(start_paused = true)]
async fn one_bad_id_fails_no_other_termination() {
    let mut account = Account::new();
    serve_by_id(&mut account);
    let calls = serve!(account, Ec2::terminate_instances, |input, _| {
        let has = |id: &str| input.instance_ids().contains(&id.into());
        let change = |id| {
            format!("<item><instanceId>{id}</instanceId><currentState><name>shutting-down</name></currentState></item>")
        };
        match (has("i-protected"), has("i-vanished")) {
            (true, _) => ec2_error(400, "OperationNotPermitted"),
            (_, true) => ec2_error(400, "InvalidInstanceID.NotFound"),
            _ => xml!(
                "TerminateInstances",
                "<instancesSet>{}</instancesSet>",
                input.instance_ids().iter().map(change).collect::<String>()
            ),
        }
    });
    let cloud = account.connect().await;
    let cases = [
        ("i-1", Ok(Termination::Underway)),
        ("i-protected", Err("OperationNotPermitted")),
        ("i-2", Ok(Termination::Underway)),
        ("i-vanished", Ok(Termination::NotFound)),
        ("i-unknown", Ok(Termination::NotFound)),
        ("i-leaving", Ok(Termination::Underway)),
        ("i-terminated", Ok(Termination::Done)),
        ("i-foreign", Err("NotOwned")),
    ];

    let outcomes = join_all(cases.map(|(id, _)| cloud.terminate(id))).await;
    for ((id, expected), outcome) in cases.into_iter().zip(outcomes) {
        assert_eq!(outcome.map_err(|error| error.code), expected.map_err(String::from), "{id}");
    }
    assert_eq!(calls.all()[0].instance_ids(), ["i-1", "i-protected", "i-2", "i-vanished"]);
}

#[tokio::test(start_paused = true)]
async fn only_the_clusters_instances_are_rebooted_and_a_denial_is_final() {
    let mut account = Account::new();
    serve_by_id(&mut account);
    let calls = serve!(account, Ec2::reboot_instances, |input, _| match input.instance_ids()[0].as_str() {
        "i-denied" => ec2_error(403, "UnauthorizedOperation"),
        "i-busy" => ec2_error(400, "IncorrectState"),
        _ => xml!("RebootInstances", "<return>{}</return>", true),
    });
    let cloud = account.connect().await;
    let is_final = async |id| cloud.reboot(id).await.map_err(|it| matches!(it, joiner_cloud::RebootError::Refused(_)));

    assert_eq!(is_final("i-1").await, Ok(()));
    assert_eq!(is_final("i-busy").await, Err(false));
    for id in ["i-denied", "i-foreign", "i-terminated", "i-*"] {
        assert_eq!(is_final(id).await, Err(true), "{id}");
    }
    let asked: Vec<_> = calls.all().iter().flat_map(|input| input.instance_ids().to_vec()).collect();
    assert_eq!(asked, ["i-1", "i-busy", "i-denied"]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_termination_does_not_fan_out() {
    let mut account = Account::new();
    serve_by_id(&mut account);
    let calls = serve!(account, Ec2::terminate_instances, |_, _| ec2_error(503, "RequestLimitExceeded"));
    let cloud = account.connect().await;

    assert!(join_all(["i-1", "i-2", "i-3"].map(|id| cloud.terminate(id))).await.iter().all(Result::is_err));
    assert_eq!(calls.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_termination_that_its_caller_gave_up_is_not_sent() {
    let mut account = Account::new();
    let lookups = serve_by_id(&mut account);
    let cloud = account.connect().await;

    assert!(futures::poll!(cloud.terminate("i-1")).is_pending());
    assert_eq!(cloud.terminate("i-unknown").await, Ok(Termination::NotFound));
    assert_eq!(values(lookups.all()[0].filters(), "instance-id"), ["i-unknown"]);
}

#[tokio::test(start_paused = true)]
async fn naming_adds_only_the_missing_tags() {
    let mut account = Account::new();
    serve_by_id(&mut account);
    let calls = serve!(account, Ec2::create_tags, |_, _| xml!("CreateTags", ""));
    account.connect().await.name_instance("i-1", "node-1", "web-abcde").await.unwrap();

    let call = &calls.all()[0];
    let tags: Vec<_> = call.tags().iter().map(|tag| (tag.key().unwrap(), tag.value().unwrap())).collect();
    assert_eq!(tags, [("Name", "node-1"), ("karpenter.sh/nodeclaim", "web-abcde")]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_has_ended_tells_why_in_a_shared_call() {
    let mut account = Account::new();
    let calls = serve!(account, Ec2::describe_instances, |_, _| {
        let item = |id, state, message| {
            let reason =
                format!("<stateReason><code>Client.Key</code><message>{message}</message></stateReason><tagSet>");
            instance_item(id, state, "shop").replace("<tagSet>", &reason)
        };
        let items = [
            item("i-1", "terminated", "Client.Key: wrong state"),
            item("i-2", "stopping", "wrong state"),
            item("i-3", "running", "long ago"),
            instance_item("i-4", "shutting-down", "shop"),
        ];
        xml!("DescribeInstances", "<reservationSet>{}</reservationSet>", items.concat())
    });
    let cloud = account.connect().await;

    let reasons = join_all(["i-1", "i-2", "i-3", "i-4", "i-5"].map(|id| cloud.end_reason(id))).await;
    let reasons: Vec<_> = reasons.iter().map(|reason| reason.as_ref().unwrap().as_deref()).collect();
    let key = Some("Client.Key: wrong state");
    assert_eq!((reasons, calls.count()), (vec![key, key, None, Some("EC2 gives no reason"), None], 1));
}
