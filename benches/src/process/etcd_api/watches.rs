//! Every one of 1,000 watchers is sent every put, timed from the first put to the last delivery.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::{try_join, try_join_all};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use prost::Message;
use prost::bytes::{Buf, BytesMut};

use super::messages::{News, Put, Span, Watch};
use super::{AFTER_KEYS, REST, ROUNDS, Stores, VALUE_BYTES, key, row, value};
use crate::process::PATIENCE;
use crate::process::client::Grpc;
use crate::samples::{Samples, Unit, turns};

/// Each has one stream, as etcd's own client does.
const CONNECTIONS: usize = 10;
const WATCHERS_PER_CONNECTION: usize = 100;
const WRITERS: u64 = 8;
const PUTS: u64 = 400;

pub async fn compare(stores: &Stores) -> Result<()> {
    let mut rates: [Samples; 2] = Default::default();
    for turn in (0..ROUNDS).flat_map(turns::<2>) {
        let delivery = tokio::time::timeout(PATIENCE, deliver(stores.leaders().await?[turn]));
        rates[turn].push(delivery.await.context("some events never came")??);
        tokio::time::sleep(REST).await;
    }
    row("events delivered to 1,000 watchers", Unit::PerSecond, &rates).at_least(2.0).print();
    Ok(())
}

/// Events a second.
async fn deliver(address: SocketAddr) -> Result<f64> {
    let mut streams = try_join_all((0..CONNECTIONS).map(|_| Stream::open(address))).await?;
    let (grpc, value) = (Grpc::connect(address).await?, value(VALUE_BYTES));
    let write = async |writer: u64| {
        let mut grpc = grpc.clone();
        for number in (writer..PUTS).step_by(WRITERS as usize) {
            grpc.call("KV/Put", &Put { key: key(number), value: value.clone() }).await?;
        }
        anyhow::Ok(())
    };
    let (start, for_each) = (Instant::now(), WATCHERS_PER_CONNECTION * PUTS as usize);
    let reading = streams.iter_mut().map(|stream| stream.take(for_each, |news| news.events.len()));
    try_join(try_join_all((0..WRITERS).map(write)), try_join_all(reading)).await?;
    Ok((CONNECTIONS * for_each) as f64 / start.elapsed().as_secs_f64())
}

struct Stream {
    body: Incoming,
    buffer: BytesMut,
}

impl Stream {
    async fn open(address: SocketAddr) -> Result<Self> {
        let watch = Watch { create: Span { key: key(0), end: AFTER_KEYS.to_owned() } };
        let mut grpc = Grpc::connect(address).await?;
        let answer = grpc.send("Watch/Watch", &watch, WATCHERS_PER_CONNECTION).await?;
        let mut stream = Self { body: answer.into_body(), buffer: BytesMut::new() };
        stream.take(WATCHERS_PER_CONNECTION, |news| news.created.into()).await?;
        Ok(stream)
    }

    /// Reads until `count` has found exactly so many.
    async fn take(&mut self, wanted: usize, count: fn(&News) -> usize) -> Result<()> {
        let mut found = 0;
        while found < wanted {
            let news = self.next().await?;
            ensure!(!news.canceled, "a watch was cancelled");
            found += count(&news);
        }
        ensure!(found == wanted, "{found} came in place of {wanted}");
        Ok(())
    }

    async fn next(&mut self) -> Result<News> {
        loop {
            if let Some(([_, length @ ..], rest)) = self.buffer.split_first_chunk::<5>()
                && let length = u32::from_be_bytes(*length) as usize
                && rest.len() >= length
            {
                self.buffer.advance(5);
                return Ok(News::decode(self.buffer.split_to(length).freeze())?);
            }
            let frame = self.body.frame().await.context("the stream ended")??;
            self.buffer.extend_from_slice(frame.data_ref().context("the stream was ended")?);
        }
    }
}
