//! Keeps each class's survey fresh: room in its reservations, its placement group, and which zones are shifted
//! away from or public.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use joiner_api::ec2_node_class::PlacementGroupSelector;
use joiner_api::{EC2NodeClass, labels};
use joiner_cloud::{Cloud, Survey};
use joiner_cluster::{Event, Kube, Object};
use joiner_planner::Snapshot;
use joiner_planner::catalog::Occupancy;
use smol_str::SmolStr;
use tokio::time::{Instant, timeout};
use tracing::error;

/// Others in the account take reserved places too, and a zonal shift should stop launches promptly.
const EVERY: Duration = Duration::from_secs(30);
/// The catalog waits for a class's first survey, so this is how long one class can hold up the others.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Surveys {
    by_class: BTreeMap<SmolStr, Entry>,
    /// The pools that have been told of a shift, each with the zone's name.
    announced: BTreeSet<(SmolStr, SmolStr)>,
}

#[derive(Default)]
struct Entry {
    subject: Subject,
    /// Nothing has been heard about this subject yet.
    is_awaited: bool,
    is_asking: bool,
    /// `None` is at once.
    due: Option<Instant>,
    survey: Survey,
    /// From just before the survey.
    occupancy: Occupancy,
}

/// What a survey is about: the class's placement group, and the ids of its reservations.
type Subject = (Option<PlacementGroupSelector>, Vec<String>);

pub(super) struct Answer {
    class: SmolStr,
    subject: Subject,
    found: Option<(Survey, Occupancy)>,
}

impl Surveys {
    /// The classes to [`ask`] about now. Each must be [answered](Self::hear).
    pub fn take_due(&mut self, cluster: &Snapshot) -> Vec<Arc<EC2NodeClass>> {
        self.by_class.retain(|name, entry| entry.is_asking || cluster.node_classes.contains_key(name));
        let (now, mut due) = (Instant::now(), Vec::new());
        for (name, class) in &cluster.node_classes {
            let entry = self.by_class.entry(name.clone()).or_insert(Entry { is_awaited: true, ..Entry::default() });
            let subject = subject(class);
            if subject != entry.subject {
                entry.survey.placement_group.take_if(|_| subject.0 != entry.subject.0);
                (entry.subject, entry.is_awaited, entry.due) = (subject, true, None);
            }
            if !entry.is_asking && entry.due.is_none_or(|due| due <= now) {
                (entry.is_asking, entry.due) = (true, Some(now + EVERY));
                due.push(class.clone());
            }
        }
        due
    }

    /// Answers whether anything follows from it. A failure keeps the last survey, and is tried again sooner.
    pub fn hear(&mut self, Answer { class, subject, found }: Answer) -> bool {
        let Some(entry) = self.by_class.get_mut(&class) else { return false };
        entry.is_asking = false;
        if subject != entry.subject {
            return true;
        }
        let is_news = found.as_ref().is_some_and(|(survey, then)| (survey, then) != (&entry.survey, &entry.occupancy));
        match found {
            Some(found) => (entry.survey, entry.occupancy) = found,
            None => entry.due = Some(Instant::now() + DEADLINE),
        }
        std::mem::take(&mut entry.is_awaited) || is_news
    }

    pub fn are_awaited(&self) -> bool {
        self.by_class.values().any(|entry| entry.is_awaited)
    }

    pub fn count_reservations(&self) -> bool {
        self.by_class.values().any(|entry| !entry.survey.free.is_empty())
    }

    /// By class, with the launches since each survey taken off its counts. Those that say nothing are left out.
    pub fn current(&mut self, cluster: &Snapshot) -> BTreeMap<SmolStr, Survey> {
        let occupancy = if self.count_reservations() { Occupancy::of(cluster) } else { Occupancy::default() };
        let mut current = BTreeMap::new();
        for (name, entry) in self.by_class.iter_mut().filter(|(_, entry)| entry.survey != Survey::default()) {
            let mut survey = entry.survey.clone();
            occupancy.deduct_since(&entry.occupancy, &mut survey.free);
            if !survey.free.is_empty() && occupancy.has_lost_since(&entry.occupancy) {
                let soon = Instant::now() + DEADLINE;
                entry.due = entry.due.map(|due| due.min(soon));
                // Until then none is known to be full, so no node is terminated first for a place that may be free.
                survey.free.retain(|_, free| *free > 0);
            }
            current.insert(name.clone(), survey);
        }
        current
    }

    /// Tells each pool when a zone that it can use closes, and when it opens again.
    pub fn announce_shifts(&mut self, kube: &Kube, cluster: &Snapshot, is_teller: bool) {
        let mut shifted = BTreeSet::new();
        for (name, entry) in self.by_class.iter().filter(|(_, entry)| !entry.survey.shifted_zones.is_empty()) {
            let subnets =
                cluster.node_classes.get(name).into_iter().flat_map(|it| &it.status).flat_map(|it| &it.subnets);
            for subnet in subnets.filter(|subnet| entry.survey.shifted_zones.contains(subnet.zone_id.as_str())) {
                let users = cluster.pools.values().filter(|pool| {
                    pool.node_class() == name.as_str()
                        && pool.requirements.allows(labels::ZONE, Some(&subnet.zone))
                        && pool.requirements.allows(labels::ZONE_ID, Some(&subnet.zone_id))
                });
                shifted.extend(users.map(|pool| (pool.name.clone(), SmolStr::from(&subnet.zone))));
            }
        }
        for change @ (pool, zone) in shifted.symmetric_difference(&self.announced).filter(|_| is_teller) {
            let Some(pool) = cluster.pools.get(pool).map(|pool| pool.target()) else { continue };
            let event = if shifted.contains(change) {
                Event::warning(
                    pool,
                    "ZonalShiftActive",
                    format!("No node is launched in {zone} while it is shifted away from"),
                )
            } else {
                Event::normal(pool, "ZonalShiftCleared", format!("Nodes can be launched in {zone} again"))
            };
            kube.record(event.keyed(zone.clone()));
        }
        self.announced = shifted;
    }
}

pub(super) async fn ask(kube: Kube, cloud: Arc<dyn Cloud>, class: Arc<EC2NodeClass>) -> Answer {
    let (name, subject) = (SmolStr::from(class.metadata.name.as_deref().unwrap_or_default()), subject(&class));
    let occupancy = if subject.1.is_empty() { Occupancy::default() } else { Occupancy::of(&kube.snapshot()) };
    let answer = timeout(DEADLINE, cloud.survey(&class)).await.map_err(|late| late.to_string());
    let answer = answer.and_then(|answer| answer.map_err(|error| error.to_string())).inspect_err(|error| {
        error!(%error, ec2nodeclass = %name, "could not read capacity reservations, placement group or zonal shifts");
    });
    Answer { class: name, subject, found: answer.ok().map(|survey| (survey, occupancy)) }
}

fn subject(class: &EC2NodeClass) -> Subject {
    let reservations = class.status.iter().flat_map(|status| &status.capacity_reservations);
    (class.spec.placement_group_selector.clone(), reservations.map(|held| held.id.clone()).collect())
}
