//! How fast a pool's pods come and go by themselves, which is how long any layout of them lasts.

use jiff::{SignedDuration, Timestamp};

use super::Snapshot;

/// Recent arrivals are counted in this many spans of equal length.
const SPANS: usize = 6;
/// In seconds: a HorizontalPodAutoscaler's period. It doubles, until the spans cover a day.
const SHORTEST_SPAN: i64 = 15;
const DOUBLINGS: usize = 11;

/// The time in which as many pods arrive as the pool runs. `None` if none keep arriving.
///
/// The rate is that of the middle spans, so one burst, rollout or scale-down is no turnover however large it is. It is
/// taken at several lengths of span, because some pools change by the minute and others by the hour.
pub fn turnover(cluster: &Snapshot, pool: &str, now: Timestamp) -> Option<SignedDuration> {
    let (mut pods, mut arrivals) = (0u32, [[0u32; SPANS]; DOUBLINGS]);
    for (claim, node) in cluster.claims_in(pool).filter_map(|claim| Some((claim, cluster.node_of(claim)?))) {
        for pod in cluster.pods_on(&node.name).iter().filter(|pod| pod.is_reschedulable()) {
            pods += 1;
            // The others are the pods that the node was bought for, and those that Joiner has moved.
            if pod.created > claim.created() && cluster.moves_of(pod, now) == 0 {
                let age = (now.duration_since(pod.created).as_secs().max(0) / SHORTEST_SPAN) as usize;
                for (doublings, spans) in arrivals.iter_mut().enumerate() {
                    spans.get_mut(age >> doublings).into_iter().for_each(|count| *count += 1);
                }
            }
        }
    }
    let at_length = |(doublings, mut spans): (usize, [u32; SPANS])| {
        spans.sort_unstable();
        let middle = &spans[1..SPANS - 2];
        let arrivals = Some(middle.iter().sum::<u32>()).filter(|_| middle[1] > 0)?;
        Some((SHORTEST_SPAN << doublings) * middle.len() as i64 * i64::from(pods) / i64::from(arrivals))
    };
    arrivals.into_iter().enumerate().filter_map(at_length).min().map(SignedDuration::from_secs)
}
