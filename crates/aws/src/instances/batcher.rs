//! Merges calls about single instances into calls about many.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use joiner_cloud::CloudError;
use smol_str::SmolStr;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::api::incomplete;

/// EC2 takes no more values in a filter.
const LARGEST: usize = 200;
const WINDOW: Duration = Duration::from_millis(50);

pub type Answers<T> = HashMap<SmolStr, Result<T, CloudError>>;
type Waiter<T> = (SmolStr, oneshot::Sender<Result<T, CloudError>>);

/// One batch runs at a time, so a throttled cloud gets fewer and larger calls.
pub struct Batcher<T> {
    action: &'static str,
    waiters: mpsc::UnboundedSender<Waiter<T>>,
}

impl<T: Clone + Send + 'static> Batcher<T> {
    /// `name` labels the metrics. The task ends with the batcher.
    pub fn spawn<F>(name: &'static str, action: &'static str, run: impl Fn(Vec<SmolStr>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Answers<T>, CloudError>> + Send + 'static,
    {
        let (waiters, mut queue) = mpsc::unbounded_channel::<Waiter<T>>();
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                let opened = Instant::now();
                tokio::time::sleep(WINDOW).await;
                let waiting = std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()));
                // A caller that has gone may have lost its pool, and must not be acted for.
                let batch: Vec<_> = waiting.filter(|(_, reply)| !reply.is_closed()).take(LARGEST).collect();
                if batch.is_empty() {
                    continue;
                }
                measure(name, batch.len(), opened.elapsed());
                let ids = batch.iter().map(|(id, _)| id.clone()).unique().collect();
                let answers = run(ids).await;
                for (id, reply) in batch {
                    let answer = match &answers {
                        Ok(answers) => answers.get(&id).cloned().unwrap_or_else(|| Err(unanswered(action, &id))),
                        Err(error) => Err(error.clone()),
                    };
                    reply.send(answer).ok();
                }
            }
        });
        Self { action, waiters }
    }

    pub async fn ask(&self, id: &str) -> Result<T, CloudError> {
        let (reply, answer) = oneshot::channel();
        self.waiters.send((id.into(), reply)).ok();
        answer.await.unwrap_or_else(|_| Err(unanswered(self.action, id)))
    }
}

fn unanswered(action: &'static str, id: &str) -> CloudError {
    incomplete(action, format!("no answer for instance {id}"))
}

fn measure(batcher: &'static str, size: usize, window: Duration) {
    metrics::histogram!("karpenter_cloudprovider_batcher_batch_size", "batcher" => batcher).record(size as f64);
    metrics::histogram!("karpenter_cloudprovider_batcher_batch_time_seconds", "batcher" => batcher).record(window);
}
