//! What a node keeps of its `Config`.

use crate::emergency::{Operator, PublishedKey, readiness};
use crate::node::config::Config;
use crate::registry::Card;
use crate::types::{Binary, MemberInfo, ProtocolLevel};

/// Only the operators and the card change while the node runs.
pub(crate) struct Settings {
    pub raft: raft::Config,
    pub member: MemberInfo,
    pub binary: Binary,
    pub card: Option<Box<Card>>,
    pub founding_level: ProtocolLevel,
    pub announces_address: bool,
    pub adopt: bool,
    pub promotion_lag: u64,
    pub logger: slog::Logger,
    operators: Box<[Operator]>,
    published_keys: Box<[PublishedKey]>,
}

impl Settings {
    pub fn new(config: &Config, raft: raft::Config, logger: &slog::Logger) -> Self {
        Self {
            raft,
            member: config.member.clone(),
            binary: config.binary.clone(),
            card: (config.card != Card::default()).then(|| Box::new(config.card.clone())),
            founding_level: config.founding_level(),
            announces_address: config.announces_address,
            adopt: config.adopt,
            promotion_lag: config.promotion_lag,
            logger: logger.clone(),
            operators: config.operators.as_slice().into(),
            published_keys: readiness::published(&config.operators).into(),
        }
    }

    pub fn operators(&self) -> &[Operator] {
        &self.operators
    }

    pub fn published_keys(&self) -> &[PublishedKey] {
        &self.published_keys
    }

    pub fn set_operators(&mut self, operators: Vec<Operator>) {
        assert_eq!(operators.is_empty(), self.operators.is_empty(), "the gate is set at the start");
        self.published_keys = readiness::published(&operators).into();
        self.operators = operators.into();
    }
}
