//! Services that follow the day and roll, and Jobs. What they ask for depends on the seed alone.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_planner::model::{Key, Pod};
use joiner_planner::schedule;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::fixtures::{PodBuilder, pod, spread, term};
use crate::world::World;

const SERVICES: usize = 25;
const PODS: f64 = 340.0;

/// In seconds.
#[derive(Clone, Copy)]
pub struct Pace {
    pub length: i64,
    pub day: i64,
    pub tick: i64,
    pub floor_every: i64,
    pub scale_every: i64,
    pub roll_every: i64,
    pub job_every: i64,
    pub job_takes: (i64, i64),
    pub consolidate_after: i64,
    pub search_every: i64,
    /// A spot node's mean life. Without it the pool buys on demand.
    pub reclaimed_after: Option<i64>,
}

impl Pace {
    pub const WEEK: Self = Self {
        length: 7 * 86_400,
        day: 86_400,
        tick: 10,
        floor_every: 1800,
        scale_every: 300,
        roll_every: 3600,
        job_every: 900,
        job_takes: (300, 3600),
        consolidate_after: 300,
        search_every: 300,
        reclaimed_after: Some(10 * 86_400),
    };

    pub const FAST: Self = Self {
        length: 480,
        day: 480,
        tick: 1,
        floor_every: 10,
        scale_every: 15,
        roll_every: 30,
        job_every: 25,
        job_takes: (20, 60),
        consolidate_after: 30,
        search_every: 5,
        reclaimed_after: None,
    };
}

struct Service {
    template: PodBuilder,
    /// Of the current release.
    model: Pod,
    mean: f64,
    swing: f64,
    phase: f64,
    asked: VecDeque<usize>,
    replicas: usize,
    pods: Vec<Key>,
    outdated: Vec<Key>,
}

struct Job {
    model: Pod,
    takes: i64,
    /// For the floor, which has it start at once.
    ideal_end: i64,
    count: usize,
    unfinished: Vec<Option<Key>>,
}

pub struct Demand {
    rng: StdRng,
    pace: Pace,
    services: Vec<Service>,
    jobs: Vec<Job>,
    second: i64,
}

fn normal(rng: &mut StdRng) -> f64 {
    (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0
}

fn weighted<T: Copy>(rng: &mut StdRng, choices: &[(T, u32)]) -> T {
    choices.choose_weighted(rng, |choice| choice.1).expect("positive weights").0
}

impl Service {
    fn new(rng: &mut StdRng, name: &str, replicas: usize) -> Self {
        let cpu = weighted(rng, &[(100, 6), (250, 8), (500, 8), (1000, 6), (2000, 4), (4000, 1)]);
        let mebibytes = cpu * 1024 / 1000 * weighted(rng, &[(1, 2), (2, 3), (4, 3), (8, 2)]);
        let plain = pod(name).cpu(&format!("{cpu}m")).memory(&format!("{mebibytes}Mi")).label("release", "0");
        let template = match weighted(rng, &[(0, 55), (1, 25), (2, 10), (3, if replicas <= 6 { 20 } else { 0 })]) {
            0 => plain,
            1 => plain.spread_with(spread(ZONE, name), json!({ "minDomains": 3, "matchLabelKeys": ["release"] })),
            2 => {
                let soft =
                    json!({ "maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway", "matchLabelKeys": ["release"] });
                plain.spread_with(spread(HOSTNAME, name), soft)
            }
            _ => plain.apart(term(HOSTNAME, name)),
        };
        let (swing, phase) = (weighted(rng, &[(0.0, 1), (0.2, 1), (0.4, 1), (0.5, 1)]), normal(rng) / 2.0);
        let (model, (asked, pods, outdated)) = (template.build(), Default::default());
        Self { template, model, mean: replicas as f64, swing, phase, asked, replicas, pods, outdated }
    }

    /// As a Deployment does, with a surge of a quarter and no pod unavailable.
    fn reconcile(&mut self, world: &mut World) {
        self.pods.retain(|key| world.is_active(key));
        self.outdated.retain(|key| world.is_active(key));
        let ready = self.pods.iter().filter(|key| world.running_for(key).is_some()).count();
        world.scale_down(&mut self.outdated, self.replicas.saturating_sub(ready));
        let surge = if self.outdated.is_empty() { 0 } else { self.replicas.div_ceil(4) };
        let wanted = (self.replicas + surge).saturating_sub(self.outdated.len()).min(self.replicas);
        world.scale_down(&mut self.pods, self.replicas);
        while self.pods.len() < wanted {
            self.pods.push(world.create(&self.model));
        }
    }
}

impl Demand {
    pub fn new(seed: u64, pace: Pace) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let weights: Vec<_> = (0..SERVICES).map(|_| (0.7 * normal(&mut rng)).exp()).collect();
        let service = |(index, weight): (usize, &f64)| {
            let replicas = (PODS * weight / weights.iter().sum::<f64>()).round().max(2.0);
            Service::new(&mut rng, &format!("app-{index}"), replicas as usize)
        };
        let services = weights.iter().enumerate().map(service).collect();
        Self { rng, pace, services, jobs: Vec::new(), second: 0 }
    }

    pub fn advance(&mut self, second: i64) {
        let (rng, pace) = (&mut self.rng, self.pace);
        self.second = second;
        for (index, service) in self.services.iter_mut().enumerate() {
            // As a HorizontalPodAutoscaler does: with a tolerance, and slower down than up.
            if service.swing > 0.0 && (second + index as i64 % 3 * pace.scale_every / 3) % pace.scale_every == 0 {
                let hour = second as f64 / pace.day as f64;
                let load = 1.0 + service.swing * (TAU * hour + service.phase * (8.0 * hour).min(1.0)).sin();
                service.asked.push_front((service.mean * load * (1.0 + 0.05 * normal(rng))).round().max(2.0) as usize);
                service.asked.truncate(2);
                let asked = service.asked.iter().copied().max().unwrap_or(service.replicas);
                if (asked as f64 / service.replicas as f64 - 1.0).abs() > 0.1 {
                    service.replicas = asked;
                }
            }
        }
        if second % pace.roll_every == pace.roll_every / 2 {
            let service = &mut self.services[rng.random_range(0..SERVICES)];
            service.model = service.template.clone().label("release", &second.to_string()).build();
            service.outdated.append(&mut service.pods);
        }
        if rng.random_range(0..pace.job_every) < pace.tick {
            let (name, cpu) = (format!("job-{second}"), weighted(rng, &[(500, 1), (1000, 1), (2000, 1)]));
            let model = pod(&name).owned_by("Job", &name).cpu(&format!("{cpu}m")).memory(&format!("{}Mi", 2 * cpu));
            let (count, takes) = (rng.random_range(1..=6), rng.random_range(pace.job_takes.0..=pace.job_takes.1));
            let (model, unfinished) = (model.build(), vec![None; count]);
            self.jobs.push(Job { model, takes, ideal_end: second + takes, count, unfinished });
        }
    }

    pub fn reconcile(&mut self, world: &mut World) {
        self.services.iter_mut().for_each(|service| service.reconcile(world));
        for job in &mut self.jobs {
            job.unfinished.retain_mut(|slot| {
                let key = slot.take().filter(|key| world.is_active(key)).unwrap_or_else(|| world.create(&job.model));
                let is_done = world.running_for(&key).is_some_and(|seconds| seconds >= job.takes);
                if is_done {
                    world.delete(&key);
                }
                *slot = Some(key);
                !is_done
            });
        }
        self.jobs.retain(|job| !job.unfinished.is_empty());
    }

    /// Dollars an hour that no fleet could beat for the pods that are wanted now.
    pub fn floor(&self, world: &World) -> f64 {
        let mut cluster = world.empty.clone();
        let jobs = self.jobs.iter().filter(|job| self.second < job.ideal_end).map(|job| (&job.model, job.count));
        for (model, count) in self.services.iter().map(|service| (&service.model, service.replicas)).chain(jobs) {
            for index in 0..count {
                let key = Key::new(model.key.namespace.clone(), format!("{}-{index}", model.key.name));
                cluster.add(Pod { key, ..model.clone() });
            }
        }
        schedule::plan(cluster.inputs(&world.catalog), &|_| true).lower_bound
    }
}
