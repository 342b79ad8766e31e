//! An open-loop writer: it starts a put at a steady pace, whatever became of those before. So no
//! time-out of the client's adds to an outage.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::PATIENCE;
use super::client::Endpoint;

const PACE: Duration = Duration::from_millis(10);
/// Bounds the open connections. It is far longer than a put takes on the slowest disks measured.
const ABANDON_AFTER: Duration = Duration::from_secs(3);
/// How long puts have succeeded before the writer counts as started.
const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
struct Put {
    sent: Instant,
    acknowledged: Instant,
}

/// Writes until it is dropped.
pub struct Pulse {
    /// Those that succeeded, in the order of their answers.
    puts: Arc<Mutex<Vec<Put>>>,
    _writer: JoinSet<()>,
}

impl Pulse {
    pub async fn start(endpoint: Endpoint) -> Result<Self> {
        let (puts, mut writer) = (Arc::default(), JoinSet::new());
        writer.spawn(write(endpoint, Arc::clone(&puts)));
        let pulse = Self { puts, _writer: writer };
        let warm_up = async {
            let first = pulse.first(|_| true).await;
            pulse.first_acknowledged_after(first + WARM_UP).await
        };
        timeout(PATIENCE, warm_up).await.context("no write is acknowledged")?;
        Ok(pulse)
    }

    /// Waits for a put sent after `moment` to be acknowledged, and says when it was.
    pub async fn first_sent_after(&self, moment: Instant) -> Instant {
        self.first(|put| put.sent >= moment).await
    }

    /// Waits for any put to be acknowledged after `moment`, and says when it was.
    pub async fn first_acknowledged_after(&self, moment: Instant) -> Instant {
        self.first(|put| put.acknowledged >= moment).await
    }

    /// The longest time without an acknowledgement, from `moment` to the latest one.
    pub fn longest_pause_after(&self, moment: Instant) -> Duration {
        let puts = self.puts.lock().unwrap();
        let times: Vec<_> = puts.iter().map(|put| put.acknowledged.max(moment)).collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }

    async fn first(&self, wanted: impl Fn(&Put) -> bool) -> Instant {
        loop {
            if let Some(put) = self.puts.lock().unwrap().iter().find(|put| wanted(put)) {
                return put.acknowledged;
            }
            sleep(PACE).await;
        }
    }
}

async fn write(endpoint: Endpoint, puts: Arc<Mutex<Vec<Put>>>) {
    let mut under_way = JoinSet::new();
    loop {
        let puts = puts.clone();
        under_way.spawn(async move {
            let sent = Instant::now();
            if let Ok(Ok(())) = timeout(ABANDON_AFTER, endpoint.try_write()).await {
                puts.lock().unwrap().push(Put { sent, acknowledged: Instant::now() });
            }
        });
        sleep(PACE).await;
    }
}
