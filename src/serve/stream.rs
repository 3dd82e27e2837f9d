//! Sends a page while a blocking thread writes it, so that only a few chunks of it are ever in memory.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::Body;
use futures::{FutureExt, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_AHEAD: usize = 4;
/// A reader that takes nothing for this long is given up, since its page holds a thread and an old snapshot.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn body(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static) -> Body {
    let (sender, mut receiver) = mpsc::channel(CHUNKS_AHEAD);
    let writing = tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, Chunks(sender));
        let outcome = write(&mut out).and_then(|()| out.flush());
        // Dropping it whole would wait for the reader once more.
        drop(out.into_parts());
        outcome
    });
    let chunks = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok::<Vec<u8>, io::Error>);
    // An error breaks the connection. A page that merely ended early would say that its missing series are gone.
    let ending = writing.map(|outcome| outcome.map_err(io::Error::other).and_then(|it| it).map(|()| Vec::new()));
    Body::from_stream(chunks.chain(ending.into_stream()))
}

struct Chunks(mpsc::Sender<Vec<u8>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current().block_on(self.0.send_timeout(bytes.to_vec(), PATIENCE));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("the reader has gone or stalled"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
