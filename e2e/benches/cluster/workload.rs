//! What the benchmarks run. It follows from the seed and the scale, and never from what Joiner does.

use std::f64::consts::TAU;

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

/// Seconds. A rollout and a node's boot fit in it several times.
pub const DAY: u32 = 480;
/// Seconds from one state of the day to the next.
pub const TICK: u32 = 5;
/// More pods that each need a host would set the number of nodes, and hide how well the rest are packed.
const MOST_APART: u32 = 6;

/// Pods that are alike.
#[derive(Debug, Clone, PartialEq)]
pub struct Workload {
    pub name: String,
    pub pods: u32,
    pub millicores: u32,
    pub mebibytes: u32,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Service { rule: Rule, release: u32 },
    Job { seconds: u32 },
    Daemon,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    Anywhere,
    OverZones,
    RatherOverHosts,
    OneToAHost,
}

pub fn daemons() -> [Workload; 3] {
    [("network", 50, 64), ("logs", 100, 256), ("metrics", 100, 128)].map(|(name, millicores, mebibytes)| Workload {
        name: name.into(),
        pods: 1,
        millicores,
        mebibytes,
        kind: Kind::Daemon,
    })
}

/// Services of mixed sizes, with this many pods in all.
pub fn burst(seed: u64, mut pods: u32) -> Vec<Workload> {
    let (random, mut services) = (&mut Random::seed_from_u64(seed), Vec::new());
    while pods > 0 {
        let rule = pick(random, &[(Rule::Anywhere, 65), (Rule::OverZones, 25), (Rule::OneToAHost, 10)]);
        let most = if rule == Rule::OneToAHost { pods.min(MOST_APART) } else { pods };
        let count = (normal(random, 2.3, 0.9).exp().round() as u32 + 1).min(most);
        services.push(service(random, services.len(), count, rule));
        pods -= count;
    }
    services
}

/// Each service loses up to 80% of its pods.
pub fn shrunk(seed: u64, services: &[Workload]) -> Vec<Workload> {
    let mut random = Random::seed_from_u64(seed);
    services.iter().map(|it| Workload { pods: times(it.pods, random.random_range(0.2..1.0)), ..it.clone() }).collect()
}

/// The services at dawn, and then all that should run in each tick.
pub fn day(seed: u64, scale: f64) -> (Vec<Workload>, Vec<Vec<Workload>>) {
    let random = &mut Random::seed_from_u64(seed);
    let dawn = services_at_dawn(random, times(340, scale));
    let mut scalers: Vec<_> = dawn.iter().map(|service| Scaler::new(random, service.pods)).collect();
    let (mut services, mut jobs, mut ticks) = (dawn.clone(), Vec::new(), Vec::new());
    for second in (0..DAY).step_by(TICK as usize) {
        for (service, scaler) in services.iter_mut().zip(&mut scalers) {
            service.pods = scaler.step(random, second, service.pods);
        }
        if second % 30 == 15 {
            let rolled = random.random_range(0..services.len());
            if let Kind::Service { release, .. } = &mut services[rolled].kind {
                *release += 1;
            }
        }
        jobs.retain(|(end, _)| second < *end);
        // One Job in 25 seconds.
        if random.random_ratio(TICK, 25) {
            let (pods, seconds) = (times(random.random_range(1..=6), scale), random.random_range(20..=60));
            let (millicores, mebibytes) = pick(random, &[((500, 1024), 1), ((1000, 2048), 1), ((2000, 4096), 1)]);
            let (name, kind) = (format!("job-{second}"), Kind::Job { seconds });
            jobs.push((second + seconds, Workload { name, pods, millicores, mebibytes, kind }));
        }
        ticks.push(services.iter().chain(jobs.iter().map(|(_, job)| job)).cloned().collect());
    }
    (dawn, ticks)
}

fn services_at_dawn(random: &mut Random, pods: u32) -> Vec<Workload> {
    let weights: Vec<_> = (0..25).map(|_| normal(random, 0.0, 0.7).exp()).collect();
    let total: f64 = weights.iter().sum();
    let draw = |(number, weight): (usize, &f64)| {
        let count = times(pods, weight / total).max(Scaler::LEAST);
        let apart = (Rule::OneToAHost, if count <= MOST_APART { 20 } else { 0 });
        let rule = pick(random, &[(Rule::Anywhere, 55), (Rule::OverZones, 25), (Rule::RatherOverHosts, 10), apart]);
        service(random, number, count, rule)
    };
    weights.iter().enumerate().map(draw).collect()
}

/// Follows a noisy wave as a HorizontalPodAutoscaler would: every 15 s, beyond a tolerance, and sooner up than down.
struct Scaler {
    mean: u32,
    swing: f64,
    phase: f64,
    offset: u32,
    last_asked: u32,
}

impl Scaler {
    const LEAST: u32 = 2;
    // Kubernetes' defaults.
    const PERIOD: u32 = 15;
    const TOLERANCE: f64 = 0.1;

    fn new(random: &mut Random, mean: u32) -> Self {
        let (swing, phase) = (pick(random, &[(0.0, 1), (0.2, 1), (0.4, 1), (0.5, 1)]), normal(random, 0.0, 0.5));
        Self { mean, swing, phase, offset: random.random_range(0..Self::PERIOD / TICK) * TICK, last_asked: 0 }
    }

    fn step(&mut self, random: &mut Random, second: u32, pods: u32) -> u32 {
        if self.swing == 0.0 || second % Self::PERIOD != self.offset {
            return pods;
        }
        // The phase sets in over the first minute, so that the day does not begin with a jump.
        let angle = TAU * f64::from(second) / f64::from(DAY) + self.phase * (f64::from(second) / 60.0).min(1.0);
        let asked = times(self.mean, (1.0 + self.swing * angle.sin()) * normal(random, 1.0, 0.05)).max(Self::LEAST);
        let wanted = asked.max(std::mem::replace(&mut self.last_asked, asked));
        if (f64::from(wanted) / f64::from(pods) - 1.0).abs() > Self::TOLERANCE { wanted } else { pods }
    }
}

fn service(random: &mut Random, number: usize, pods: u32, rule: Rule) -> Workload {
    let millicores = pick(random, &[(100, 6), (250, 8), (500, 8), (1000, 6), (2000, 4), (4000, 1)]);
    let mebibytes = millicores * pick(random, &[(1024, 2), (2048, 3), (4096, 3), (8192, 2)]) / 1000;
    Workload { name: format!("app-{number}"), pods, millicores, mebibytes, kind: Kind::Service { rule, release: 0 } }
}

/// At least one.
pub fn times(pods: u32, factor: f64) -> u32 {
    ((f64::from(pods) * factor).round() as u32).max(1)
}

fn pick<T: Copy>(random: &mut Random, weighted: &[(T, usize)]) -> T {
    let lots: Vec<_> = weighted.iter().flat_map(|&(item, weight)| std::iter::repeat_n(item, weight)).collect();
    lots[random.random_range(0..lots.len())]
}

/// By the Box-Muller transform.
fn normal(random: &mut Random, mean: f64, deviation: f64) -> f64 {
    let (radius, turn): (f64, f64) = (1.0 - random.random::<f64>(), random.random());
    mean + deviation * (-2.0 * radius.ln()).sqrt() * (TAU * turn).cos()
}
