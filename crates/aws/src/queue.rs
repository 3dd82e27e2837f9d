//! The interruption queue.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message, MessageSystemAttributeName};
use jiff::Timestamp;
use joiner_cloud::{CloudError, QueueMessage};

use crate::api::{Api, incomplete};
use crate::memo::Memo;

/// SQS's limit, for receiving and for deleting.
const BATCH: usize = 10;
const DELETE: &str = "DeleteMessageBatch";

pub(crate) struct Queue {
    api: Arc<Api>,
    name: String,
    url: Memo<(), String>,
}

impl Queue {
    pub fn new(api: Arc<Api>, name: String) -> Self {
        Self { api, name, url: Memo::new(Duration::from_hours(24)) }
    }

    async fn url(&self) -> Result<String, CloudError> {
        let lookup = async {
            let request = self.api.clients.sqs.get_queue_url().queue_name(&self.name);
            let answer = self.api.call("GetQueueUrl", request.send()).await?;
            answer.queue_url.ok_or_else(|| incomplete("GetQueueUrl", format!("queue {} has no URL", self.name)))
        };
        self.url.get((), lookup).await
    }

    pub async fn receive(&self) -> Result<Vec<QueueMessage>, CloudError> {
        let request = (self.api.clients.sqs.receive_message().queue_url(self.url().await?))
            .max_number_of_messages(BATCH as i32)
            .wait_time_seconds(20)
            .visibility_timeout(20)
            .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
        let answer = self.api.call("ReceiveMessage", request.send()).await?;
        Ok(answer.messages.into_iter().flatten().filter_map(queue_message).collect())
    }

    /// Tries every receipt, and then reports the first failure.
    pub async fn delete(&self, receipts: &[String]) -> Result<(), CloudError> {
        let batches = receipts.chunks(BATCH).map(|batch| self.delete_batch(batch));
        futures::future::join_all(batches).await.into_iter().collect()
    }

    async fn delete_batch(&self, receipts: &[String]) -> Result<(), CloudError> {
        let entries = receipts.iter().enumerate().filter_map(|(index, receipt)| {
            DeleteMessageBatchRequestEntry::builder().id(index.to_string()).receipt_handle(receipt).build().ok()
        });
        let entries = Some(entries.collect());
        let request = self.api.clients.sqs.delete_message_batch().queue_url(self.url().await?).set_entries(entries);
        let answer = self.api.call(DELETE, request.send()).await?;
        answer.failed.into_iter().next().map_or(Ok(()), |failure| {
            Err(CloudError { action: DELETE, code: failure.code, message: failure.message.unwrap_or_default() })
        })
    }
}

fn queue_message(message: Message) -> Option<QueueMessage> {
    let sent = message.attributes().and_then(|attributes| attributes.get(&MessageSystemAttributeName::SentTimestamp));
    let sent_at = sent.and_then(|millis| Timestamp::from_millisecond(millis.parse().ok()?).ok());
    Some(QueueMessage { receipt: message.receipt_handle?, body: message.body.unwrap_or_default(), sent_at })
}
