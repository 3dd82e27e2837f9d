//! Finding capacity reservations, and launching into them.

use std::time::Duration;

use aws_sdk_ec2::Client as Ec2;
use aws_sdk_ec2::types::{CapacityReservationPreference as Preference, FleetReservationType};
use joiner_api::CapacityType;
use joiner_api::instance_type::Reservation;
use joiner_cloud::{Cloud, LaunchRequest, Refusal};
use serde_json::{Value, json};

use crate::account::*;

fn item(id: &str, free: usize, extra: &str) -> String {
    format!(
        "<item><capacityReservationId>{id}</capacityReservationId><ownerId>111122223333</ownerId>
         <instanceType>m5.large</instanceType><availabilityZone>us-east-1a</availabilityZone>
         <instanceMatchCriteria>open</instanceMatchCriteria><availableInstanceCount>{free}</availableInstanceCount>{extra}</item>"
    )
}

fn selecting(terms: Value) -> joiner_api::EC2NodeClass {
    class(json!({ "capacityReservationSelectorTerms": terms }))
}

/// Makes the request one for `m5.large`, from `cr-a` in the first zone or `cr-b` in the second.
fn reserve(request: &mut LaunchRequest, kind: &str, interruptible: bool) {
    request.capacity_type = CapacityType::Reserved;
    request.options.truncate(2);
    for (option, id) in request.options.iter_mut().zip(["cr-a", "cr-b"]) {
        option.reservation =
            Some(Reservation { id: id.into(), kind: kind.into(), interruptible, free: 1, lacks_only_room: false });
    }
}

#[tokio::test(start_paused = true)]
async fn every_term_and_page_is_read_and_an_unknown_id_or_kind_spoils_nothing() {
    let mut account = Account::new();
    let calls = serve!(account, Ec2::describe_capacity_reservations, |input, _| {
        let block = "<reservationType>capacity-block</reservationType><endDate>2030-01-01T11:30:00Z</endDate>";
        let (items, next) = match (input.capacity_reservation_ids().first().map(String::as_str), input.next_token()) {
            (Some("cr-gone"), _) => return ec2_error(400, "InvalidCapacityReservationId.NotFound"),
            (Some(id), _) => (item(id, 1, ""), ""),
            (None, None) => (
                item("cr-3", 1, block) + &item("cr-4", 1, "<reservationType>new</reservationType>"),
                "<nextToken>2</nextToken>",
            ),
            (None, Some(_)) => (item("cr-2", 1, "<interruptible>true</interruptible>") + &item("cr-1", 1, ""), ""),
        };
        xml!("DescribeCapacityReservations", "<capacityReservationSet>{items}</capacityReservationSet>{next}")
    });
    let terms = json!([{ "id": "cr-gone" }, { "id": "cr-1", "tags": { "team": "ml" }, "ownerID": "111122223333" }]);
    let found = account.connect().await.resolve_class(&selecting(terms), &[]).await.reservations.unwrap();

    let found =
        found.iter().map(|it| (it.id.as_str(), it.reservation_type.as_str(), it.interruptible, it.end_time.is_some()));
    let expected =
        [("cr-1", "default", false, false), ("cr-2", "default", true, false), ("cr-3", "capacity-block", false, true)];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    assert!(calls.all().iter().all(|call| values(call.filters(), "state") == ["active"]));
    let by_tags = calls.all().into_iter().find(|call| call.capacity_reservation_ids().is_empty()).unwrap();
    assert_eq!(
        [values(by_tags.filters(), "tag:team"), values(by_tags.filters(), "owner-id")],
        [["ml"], ["111122223333"]]
    );
}

#[tokio::test(start_paused = true)]
async fn room_is_counted_afresh_and_a_failure_is_no_answer() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_capacity_reservations, |_, earlier| match earlier {
        0 | 1 => xml!(
            "DescribeCapacityReservations",
            "<capacityReservationSet>{}</capacityReservationSet>",
            item("cr-1", 5 - earlier, "")
        ),
        _ => ec2_error(503, "RequestLimitExceeded"),
    });
    let (cloud, class) = (account.connect().await, selecting(json!([{ "id": "cr-1" }])));
    for expected in [Some(5), Some(4), None] {
        assert_eq!(cloud.survey(&class).await.ok().map(|survey| survey.free["cr-1"]), expected);
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    assert_eq!(reason(&cloud.resolve_class(&class, &[]).await.reservations), "no verdict");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_asked_with_the_gate_off_or_for_an_owner_alone() {
    for (gate, terms) in [(false, json!([{ "id": "cr-1" }])), (true, json!([{ "ownerID": "111122223333" }]))] {
        let mut account = Account::new();
        account.settings.reserved_capacity = gate;
        let calls =
            serve!(account, Ec2::describe_capacity_reservations, |_, _| xml!("DescribeCapacityReservations", ""));
        let found = account.connect().await.resolve_class(&selecting(terms), &[]).await.reservations.unwrap();
        assert_eq!((found.len(), calls.count()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_reservation_is_asked_for_in_its_own_way() {
    let interruptible_market = Some("interruptible-capacity-reservation");
    for (kind, interruptible, target, market) in [
        ("default", false, "on-demand", None),
        ("capacity-block", false, "capacity-block", Some("capacity-block")),
        ("default", true, "reserved-capacity", interruptible_market),
    ] {
        let mut account = Account::new();
        let fleets = serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &["i-1"], &[]));
        let templates = account.templates_for(json!({}), |request| reserve(request, kind, interruptible)).await;

        let mut targets = Vec::new();
        for template in &templates {
            let specification = template.capacity_reservation_specification().unwrap();
            assert_eq!(specification.capacity_reservation_preference(), Some(&Preference::CapacityReservationsOnly));
            assert_eq!(template.instance_market_options().map(|it| it.market_type().unwrap().as_str()), market);
            targets.push(specification.capacity_reservation_target().unwrap().capacity_reservation_id().unwrap());
        }
        targets.sort();
        assert_eq!(targets, ["cr-a", "cr-b"]);
        let fleet = fleets.all().remove(0);
        assert_eq!(
            fleet.target_capacity_specification().unwrap().default_target_capacity_type().unwrap().as_str(),
            target
        );
        assert_eq!(fleet.on_demand_options().is_some(), market.is_none());
        let types = fleet.reserved_capacity_options().map(|options| options.reservation_types());
        assert_eq!(types, interruptible.then_some(&[FleetReservationType::InterruptibleCapacityReservation][..]));
    }
}

#[tokio::test(start_paused = true)]
async fn other_launches_of_the_class_stay_out_of_reservations() {
    let spec = json!({ "capacityReservationSelectorTerms": [{ "id": "cr-a" }] });
    let template = Account::new().templates_for(spec, |_| {}).await.remove(0);
    assert_eq!(
        template.capacity_reservation_specification.unwrap().capacity_reservation_preference,
        Some(Preference::None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_reservation_that_runs_out_is_a_shortage_of_reserved_capacity_only() {
    let mut account = Account::new();
    serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &["i-1"], &["ReservationCapacityExceeded"]));
    let cloud = account.connect().await;
    let mut request = LaunchRequest { count: 2, ..request(&cloud, class(json!({}))) };
    reserve(&mut request, "default", false);
    let launched = cloud.launch(&request).await.unwrap();

    assert_eq!(launched.instances[0].reservation.as_deref(), Some("cr-a"));
    assert_eq!(launched.shortages[0].capacity_type, Some(CapacityType::Reserved));
    assert!(matches!(launched.refusal, Some(Refusal::NoCapacity(_))));
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_reserved_only_while_it_is_in_a_reservation_that_it_asked_for() {
    let only = "<capacityReservationSpecification><capacityReservationPreference>capacity-reservations-only\
                </capacityReservationPreference></capacityReservationSpecification>";
    let within = "<capacityReservationId>cr-1</capacityReservationId>";
    for (fields, expected) in [
        (format!("{only}{within}"), (CapacityType::Reserved, Some("cr-1"))),
        (
            format!("<instanceLifecycle>capacity-block</instanceLifecycle>{within}"),
            (CapacityType::Reserved, Some("cr-1")),
        ),
        (only.into(), (CapacityType::OnDemand, None)),
        (within.into(), (CapacityType::OnDemand, None)),
    ] {
        let mut account = Account::new();
        let item = instance_item("i-1", "running", "shop").replace("<tagSet>", &format!("{fields}<tagSet>"));
        serve!(account, Ec2::describe_instances, move |_, _| xml!(
            "DescribeInstances",
            "<reservationSet>{item}</reservationSet>"
        ));
        let instance = account.connect().await.list().await.unwrap().remove(0);
        assert_eq!((instance.capacity_type, instance.reservation.as_deref()), expected, "{fields}");
    }
}
