//! The rules that hold within one host: ports, and spread and anti-affinity by hostname.
//!
//! Each is a cap on a count, and a host keeps the lowest cap of all its pods. So the pods of a host can be bound in any
//! order, and anti-affinity works in reverse with no further effort.

use smallvec::SmallVec;

/// An index into the census.
pub(super) type Counter = u32;

/// What one pod, or all the pods of a host, add to each count and allow it to reach.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tally(SmallVec<[Line; 3]>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Line {
    counter: Counter,
    count: u32,
    cap: u32,
}

impl Tally {
    /// Makes one pod count, once.
    pub fn mark(&mut self, counter: Counter) {
        self.line(counter).count = 1;
    }

    pub fn cap(&mut self, counter: Counter, cap: u32) {
        let line = self.line(counter);
        line.cap = line.cap.min(cap);
    }

    pub fn count(&self, counter: Counter) -> u32 {
        self.0.iter().find(|line| line.counter == counter).map_or(0, |line| line.count)
    }

    pub fn counts(&self) -> impl Iterator<Item = (Counter, u32)> {
        self.0.iter().map(|line| (line.counter, line.count))
    }

    /// The count that most limits how many such pods share a host, and that limit.
    pub fn tightest(&self) -> Option<(Counter, u32)> {
        let capped = self.0.iter().filter(|line| line.count > 0 && line.cap < u32::MAX);
        capped.map(|line| (line.counter, line.cap)).min_by_key(|&(_, cap)| cap)
    }

    /// How many more such pods this host takes.
    pub fn room_for(&self, pod: &Self) -> u32 {
        let mut room = u32::MAX;
        for line in &pod.0 {
            let own = self.0.binary_search_by_key(&line.counter, |own| own.counter).ok().map(|at| self.0[at]);
            let (count, cap) = own.map_or((0, u32::MAX), |own| (own.count, own.cap));
            if count > line.cap {
                return 0;
            }
            if line.count > 0 {
                room = room.min(cap.min(line.cap).saturating_sub(count));
            }
        }
        room
    }

    pub fn add(&mut self, pod: &Self, times: u32) {
        for line in &pod.0 {
            let own = self.line(line.counter);
            own.count += line.count * times;
            own.cap = own.cap.min(line.cap);
        }
    }

    /// Its caps stay, which only errs toward refusing.
    pub fn remove(&mut self, pod: &Self) {
        pod.counts().for_each(|(counter, count)| self.line(counter).count -= count);
    }

    fn line(&mut self, counter: Counter) -> &mut Line {
        let index = self.0.partition_point(|line| line.counter < counter);
        if self.0.get(index).is_none_or(|line| line.counter != counter) {
            self.0.insert(index, Line { counter, count: 0, cap: u32::MAX });
        }
        &mut self.0[index]
    }
}
