//! What a gang's record says to people, and to Kueue.

use jiff::Timestamp;
use joiner_api::conditions::{self, ConditionState, Status};
use joiner_api::provisioning_request::{
    ACCEPTED, BOOKING_EXPIRED, CAPACITY_REVOKED, FAILED, PROVISIONED, ProvisioningRequestStatus,
};

use crate::model::{Gang, GangPhase, Obstacle, RequestClass};

/// The detail that Kueue can turn into a node selector.
const ZONE: &str = "zone";

/// One sentence on where the gang stands.
pub fn summary(gang: &Gang) -> String {
    let booking = &gang.booking;
    let place = booking.zone.as_ref().map(|zone| format!(" in {zone}")).unwrap_or_default();
    let nodes = match booking.hosts().len() {
        1 => format!("1 node{place}"),
        count => format!("{count} nodes{place}"),
    };
    match (booking.phase, &booking.shortfall) {
        _ if !gang.is_served() => "Its class is another controller's to serve".into(),
        (_, Some(shortfall)) => shortfall.message.clone(),
        (GangPhase::Waiting, _) if booking.search.since.is_some() => "It waits for its turn to buy nodes".into(),
        (GangPhase::Buying, _) => format!("Its room is on {nodes}, and is not all ready yet"),
        (GangPhase::Booked, _) if !booking.seats.is_empty() => format!("Its room is on {nodes}"),
        _ => "No room is held for it".into(),
    }
}

/// The status that a request should have. `None` until Joiner has a record of it.
pub fn request_status(gang: &Gang, now: Timestamp) -> Option<ProvisioningRequestStatus> {
    let (request, booking) = (gang.request().filter(|_| gang.is_served())?, &gang.booking);
    (booking.uid == gang.uid()).then_some(())?;
    let yes = |reason: &str, message: &str| ConditionState::new(Status::True, reason, message);
    let obstacle = booking.shortfall.as_ref().map(|it| it.reason);
    let (reason, message) = (obstacle.map_or("Provisioning".into(), Obstacle::name), summary(gang));
    // The record is written first, and a node may be lost before the condition follows.
    let has_room = booking.phase == GangPhase::Booked && !booking.seats.is_empty();
    let provisioned = match request.class {
        _ if !has_room && !conditions::is_true(&request.status.conditions, PROVISIONED) => {
            ConditionState::no(&reason, &message)
        }
        Some(RequestClass::CheckCapacity) => yes("CapacityIsFound", "There is room for all of its pods"),
        _ => yes("CapacityIsProvisioned", "There is room for all of its pods"),
    };
    // Kueue tries a request again that has failed, and stops a workload for good whose room is only revoked. A new
    // request may find new nodes, but would not fit its pods any better.
    let has_failed = booking.is_final() && obstacle != Some(Obstacle::PodsNotBound);
    let expired = || yes("CapacityReservationTimeExpired", "Room is no longer kept for pods that have not come");
    let verdicts = [
        (ACCEPTED, Some(yes("", "Joiner serves this class"))),
        (PROVISIONED, Some(provisioned)),
        (FAILED, has_failed.then(|| yes(&reason, &message))),
        (CAPACITY_REVOKED, (booking.phase == GangPhase::Revoked).then(|| yes(&reason, &message))),
        (BOOKING_EXPIRED, booking.has_expired(now).then(expired)),
    ];
    let mut status = request.status.clone();
    for (kind, verdict) in verdicts.into_iter().filter_map(|(kind, verdict)| Some((kind, verdict?))) {
        conditions::set(&mut status.conditions, kind, verdict, &gang.metadata, now);
    }
    let details = &mut status.provisioning_class_details;
    details.remove(ZONE);
    details
        .extend(booking.zone.iter().filter(|_| booking.provisioned.is_some()).map(|it| (ZONE.into(), it.to_string())));
    Some(status)
}
