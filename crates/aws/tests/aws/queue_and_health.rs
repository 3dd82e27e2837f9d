use aws_sdk_ec2::Client as Ec2;
use aws_sdk_sqs::Client as Sqs;
use joiner_cloud::{Cloud, HealthProblem, HealthReport, QueueMessage};
use serde_json::json;

use crate::account::*;

fn with_queue() -> Account {
    let mut account = Account::new();
    account.settings.interruption_queue = Some("shop".into());
    serve!(account, Sqs::get_queue_url, |_, _| http(200, r#"{"QueueUrl": "https://queue.invalid/1/shop"}"#));
    account
}

#[tokio::test(start_paused = true)]
async fn no_queue_differs_from_an_empty_one() {
    assert_eq!(Account::new().connect().await.receive_notices().await, Ok(None));

    let mut account = with_queue();
    serve!(account, Sqs::receive_message, |_, _| http(200, "{}"));
    assert_eq!(account.connect().await.receive_notices().await, Ok(Some(vec![])));
}

#[tokio::test(start_paused = true)]
async fn messages_come_with_their_time_of_sending() {
    let mut account = with_queue();
    serve!(account, Sqs::receive_message, |_, _| {
        let message = json!({ "ReceiptHandle": "r", "Body": "junk", "Attributes": { "SentTimestamp": "2000" } });
        http(200, json!({ "Messages": [message] }).to_string())
    });
    let expected =
        QueueMessage { receipt: "r".into(), body: "junk".into(), sent_at: jiff::Timestamp::from_second(2).ok() };
    assert_eq!(account.connect().await.receive_notices().await, Ok(Some(vec![expected])));
}

#[tokio::test(start_paused = true)]
async fn receipts_are_deleted_ten_at_a_time_and_a_failed_entry_is_reported() {
    let mut account = with_queue();
    let calls = serve!(account, Sqs::delete_message_batch, |_, _| {
        http(
            200,
            r#"{"Successful": [], "Failed": [{"Id": "0", "SenderFault": true, "Code": "ReceiptHandleIsInvalid"}]}"#,
        )
    });
    let cloud = account.connect().await;
    assert_eq!(cloud.acknowledge(&[]).await, Ok(()));

    assert_eq!(cloud.acknowledge(&vec!["r".to_owned(); 12]).await.unwrap_err().code, "ReceiptHandleIsInvalid");
    assert_eq!(calls.all().iter().map(|input| input.entries().len()).collect::<Vec<_>>(), [10, 2]);
}

#[tokio::test(start_paused = true)]
async fn health_reports_each_problem_once_and_skips_finished_events() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_instance_status, |_, _| {
        let event = |id, description| {
            format!(
                "<item><instanceId>{id}</instanceId><eventsSet><item><code>system-reboot</code>
                 <description>{description}</description></item></eventsSet></item>"
            )
        };
        let failing = "<item><instanceId>i-1</instanceId><systemStatus><details><item><status>failed</status>
            <impairedSince>1970-01-01T00:00:00Z</impairedSince></item></details></systemStatus></item>";
        let events = event("i-2", "scheduled reboot") + &event("i-3", "[Completed] scheduled reboot");
        xml!("DescribeInstanceStatus", "<instanceStatusSet>{failing}{events}</instanceStatusSet>")
    });
    let failing_since = jiff::Timestamp::UNIX_EPOCH;
    let expected = vec![
        HealthReport { instance_id: "i-1".into(), problem: HealthProblem::SystemCheck { failing_since } },
        HealthReport { instance_id: "i-2".into(), problem: HealthProblem::ScheduledEvent },
    ];
    assert_eq!(account.connect().await.health().await, Ok(expected));
}
