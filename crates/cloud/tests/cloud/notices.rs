use joiner_cloud::Notice;
use joiner_cloud::notice::{Halt, issued_at};
use serde_json::{Value, json};

fn parse(source: &str, kind: &str, detail: Value) -> Notice {
    Notice::parse(&json!({"version": "0", "source": source, "detail-type": kind, "detail": detail}).to_string())
}

#[test]
fn warnings_name_their_instance() {
    let warning = |kind| parse("aws.ec2", kind, json!({"instance-id": "i-1"}));
    assert_eq!(warning("EC2 Spot Instance Interruption Warning"), Notice::SpotWarning { instance_id: "i-1".into() });
    assert_eq!(warning("EC2 Instance Rebalance Recommendation"), Notice::Rebalance { instance_id: "i-1".into() });
    assert_eq!(
        warning("EC2 Capacity Reservation Instance Interruption Warning"),
        Notice::ReservationInterruption { instance_id: "i-1".into() }
    );
}

#[test]
fn only_halting_states_matter() {
    let halted = |state| Notice::StateChange { instance_id: "i-1".into(), state };
    for (state, notice) in [
        ("stopping", halted(Halt::Stopped)),
        ("stopped", halted(Halt::Stopped)),
        ("shutting-down", halted(Halt::Terminated)),
        ("terminated", halted(Halt::Terminated)),
        ("running", Notice::Foreign),
    ] {
        let detail = json!({"instance-id": "i-1", "state": state});
        assert_eq!(parse("aws.ec2", "EC2 Instance State-change Notification", detail), notice);
    }
}

#[test]
fn only_scheduled_changes_to_ec2_matter() {
    let health = |service, category| {
        let entities = json!([{"entityValue": "i-1"}, {}, {"entityValue": "i-2"}]);
        let detail = json!({"service": service, "eventTypeCategory": category, "affectedEntities": entities});
        parse("aws.health", "AWS Health Event", detail)
    };
    assert_eq!(health("EC2", "scheduledChange").instance_ids(), ["i-1", "i-2"]);
    assert_eq!([health("RDS", "scheduledChange"), health("EC2", "issue")], [Notice::Foreign, Notice::Foreign]);
}

#[test]
fn a_warning_from_another_source_is_foreign() {
    assert_eq!(
        parse("my.app", "EC2 Spot Instance Interruption Warning", json!({"instance-id": "i-1"})),
        Notice::Foreign
    );
}

#[test]
fn anything_else_is_malformed() {
    let bodies = ["", "hello", "{}", "[1]", "null"].map(Notice::parse);
    let details = [json!(null), json!([]), json!({"instance-id": ""}), json!({"instance-id": 7})];
    let nameless = details.map(|detail| parse("aws.ec2", "EC2 Spot Instance Interruption Warning", detail));
    for notice in bodies.iter().chain(&nameless) {
        assert!(matches!(notice, Notice::Malformed { .. }), "{notice:?}");
    }
}

#[test]
fn a_warning_runs_from_the_time_of_its_event_if_that_is_credible() {
    let queued: jiff::Timestamp = "2025-01-15T12:00:00Z".parse().unwrap();
    let warning = Notice::SpotWarning { instance_id: "i-1".into() };
    for (time, end) in [("11:59:30", "12:01:30"), ("12:00:30", "12:02:00"), ("09:00:00", "12:02:00")] {
        let issued = issued_at(&json!({"time": format!("2025-01-15T{time}Z")}).to_string(), queued);
        assert_eq!(warning.ends_at(issued), format!("2025-01-15T{end}Z").parse().ok());
    }
    assert_eq!(Notice::ScheduledChange { instance_ids: Vec::new() }.ends_at(queued), None);
}
