//! Receives a snapshot across broken connections. `transfer` describes the exchange.
//!
//! The thread of the first connection stays inside the inbox for the whole transfer. The thread of
//! each later connection hands that connection over to it.

use std::io::{self, ErrorKind};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use super::body::Frames;
use super::connection::{ANSWER, STORED, TAKEN};
use super::frame::{self, Kind};
use super::inbound::Input;
use super::stream::is_break;
use crate::MemberId;
use crate::transport::lock;

/// A transfer's sender, and the number that the sender gave it.
pub(super) type Name = (MemberId, u64);

/// The latest transfer to this member. Only a leader sends snapshots, so each new one takes the
/// place of the last, which then stops waiting for its sender.
#[derive(Default)]
pub(super) struct Latest(Mutex<Stage>);

#[derive(Default)]
enum Stage {
    #[default]
    None,
    Receiving(Name, mpsc::Sender<Handover>),
    /// With its number of frames, since the sender may have missed the last signal.
    Stored(Name, u64),
    Closed,
}

struct Handover {
    input: Input,
    /// The connection's own thread keeps it open until this is dropped.
    in_use: mpsc::Sender<()>,
}

impl Latest {
    pub fn begin(&self, name: Name, input: Input, patience: Duration) -> Reception<'_> {
        let (sender, handovers) = mpsc::channel();
        self.replace(Stage::Receiving(name, sender));
        Reception { latest: self, name, input, in_use: None, handovers, patience, taken: 0 }
    }

    /// Gives `input` to the transfer that it continues, and waits until that has done with it.
    pub fn resume(&self, name: Name, mut input: Input) -> io::Result<()> {
        let stage = lock(&self.0);
        let answer = match &*stage {
            Stage::Receiving(known, handovers) if *known == name => {
                let (in_use, released) = mpsc::channel();
                let _ = handovers.send(Handover { input, in_use });
                drop(stage);
                let _ = released.recv();
                return Ok(());
            }
            Stage::Stored(known, frames) if *known == name => {
                [resume_after(Some(*frames))?, vec![STORED]].concat()
            }
            _ => resume_after(None)?,
        };
        drop(stage);
        input.get_mut().send(&answer)
    }

    /// Stops waiting for the sender of the latest transfer.
    pub fn forget(&self) {
        self.replace(Stage::None);
    }

    /// Stops waiting for any sender, for good.
    pub fn close(&self) {
        self.replace(Stage::Closed);
    }

    fn replace(&self, next: Stage) {
        let mut stage = lock(&self.0);
        if !matches!(*stage, Stage::Closed) {
            *stage = next;
        }
    }
}

/// The answer to a sender that has dialled again.
fn resume_after(frames: Option<u64>) -> io::Result<Vec<u8>> {
    Ok([vec![ANSWER], frame::of_number(Kind::Resume, frames)?].concat())
}

/// The frames of one body, from whichever connection carries them.
pub(super) struct Reception<'a> {
    latest: &'a Latest,
    name: Name,
    input: Input,
    in_use: Option<mpsc::Sender<()>>,
    handovers: mpsc::Receiver<Handover>,
    patience: Duration,
    taken: u64,
}

impl Reception<'_> {
    /// Tells the sender that the inbox has accepted the snapshot.
    pub fn finish(mut self) -> io::Result<()> {
        self.end(Stage::Stored(self.name, self.taken));
        self.input.get_mut().send(&[STORED])
    }

    fn end(&self, next: Stage) {
        let mut stage = lock(&self.latest.0);
        if matches!(&*stage, Stage::Receiving(name, _) if *name == self.name) {
            *stage = next;
        }
    }

    fn await_sender(&mut self) -> io::Result<()> {
        let gone = |_| io::Error::new(ErrorKind::ConnectionAborted, "its sender did not come back");
        let Handover { input, in_use } =
            self.handovers.recv_timeout(self.patience).map_err(gone)?;
        self.input = input;
        self.in_use = Some(in_use);
        self.tell(&resume_after(Some(self.taken))?);
        Ok(())
    }

    /// If the connection has broken, the next read will show it.
    fn tell(&mut self, bytes: &[u8]) {
        let _ = self.input.get_mut().send(bytes);
    }
}

impl Frames for Reception<'_> {
    fn next_frame(&mut self) -> io::Result<(Kind, Vec<u8>)> {
        loop {
            match self.input.next_frame() {
                Ok(frame) => {
                    self.taken += 1;
                    self.tell(&[TAKEN]);
                    return Ok(frame);
                }
                Err(error) if is_break(&error) => self.await_sender()?,
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Reception<'_> {
    fn drop(&mut self) {
        self.end(Stage::None);
    }
}
