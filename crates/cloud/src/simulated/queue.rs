//! The interruption queue. As in SQS, a message that is received but not deleted comes again.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::QueueMessage;

const BATCH: usize = 10;
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(20);
const RETENTION: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Queue {
    messages: BTreeMap<u64, Message>,
    sent: u64,
}

struct Message {
    body: String,
    sent_at: Timestamp,
    visible_at: Timestamp,
}

impl Queue {
    pub fn send(&mut self, body: String, now: Timestamp) {
        self.sent += 1;
        self.messages.insert(self.sent, Message { body, sent_at: now, visible_at: now });
    }

    pub fn send_event(&mut self, source: &str, detail_type: &str, detail: Value, now: Timestamp) {
        let event =
            json!({"version": "0", "source": source, "detail-type": detail_type, "time": now, "detail": detail});
        self.send(event.to_string(), now);
    }

    pub fn receive(&mut self, now: Timestamp) -> Vec<QueueMessage> {
        self.messages.retain(|_, message| now < message.sent_at + RETENTION);
        let visible = self.messages.iter_mut().filter(|(_, message)| message.visible_at <= now);
        let deliver = |(number, message): (&u64, &mut Message)| {
            message.visible_at = now + VISIBILITY_TIMEOUT;
            QueueMessage { receipt: number.to_string(), body: message.body.clone(), sent_at: Some(message.sent_at) }
        };
        visible.take(BATCH).map(deliver).collect()
    }

    /// How long until the next message that was sent with a time yet to come.
    pub fn next_arrival(&self, now: Timestamp) -> Option<Duration> {
        let next = self.messages.values().map(|message| message.sent_at).filter(|&at| now < at).min()?;
        Some(next.duration_since(now).unsigned_abs())
    }

    pub fn delete(&mut self, receipt: &str) {
        if let Ok(number) = receipt.parse() {
            self.messages.remove(&number);
        }
    }
}
