//! The core's types as plain numbers and strings, for `#[serde(with = "plain")]`.
//!
//! The core does not depend on `serde`. Each value is read through the core's own parser or decoder,
//! so a form never holds one that the core would refuse to make.

use std::fmt::Display;
use std::str::FromStr;

use base64::prelude::*;
use bytes::Bytes;
use raft_ext_core::autopilot::Basis;
use raft_ext_core::{
    Address, Binary, ClaimMark, ClaimWitness, ClusterId, CommitRule, DecodeError, EmergencyRecord,
    JoinPolicy, MemberId, Plan, PublicKey, ReleaseLine, SignedPlan, Zone,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A value with a form that `serde` knows.
pub trait Plain: Sized {
    type Form: Serialize + DeserializeOwned;

    fn to_form(&self) -> Result<Self::Form, String>;

    fn from_form(form: Self::Form) -> Result<Self, String>;
}

pub fn serialize<T: Plain, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_form().map_err(serde::ser::Error::custom)?.serialize(serializer)
}

pub fn deserialize<'de, T: Plain, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::from_form(T::Form::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// A string in a file, trimmed and then parsed.
#[derive(PartialEq, derive_more::Display)]
pub struct Field<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Field<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Plain for MemberId {
    type Form = u64;

    fn to_form(&self) -> Result<u64, String> {
        Ok(self.0)
    }

    fn from_form(id: u64) -> Result<Self, String> {
        Ok(Self(id))
    }
}

/// As text, since many readers of JSON round a number of 64 bits.
impl Plain for Basis {
    type Form = String;

    fn to_form(&self) -> Result<String, String> {
        Ok(format!("{:016x}", self.0))
    }

    fn from_form(text: String) -> Result<Self, String> {
        u64::from_str_radix(&text, 16).map(Self).map_err(|error| error.to_string())
    }
}

impl<T: Plain> Plain for Option<T> {
    type Form = Option<T::Form>;

    fn to_form(&self) -> Result<Self::Form, String> {
        self.as_ref().map(T::to_form).transpose()
    }

    fn from_form(form: Self::Form) -> Result<Self, String> {
        form.map(T::from_form).transpose()
    }
}

impl<T: Plain> Plain for Vec<T> {
    type Form = Vec<T::Form>;

    fn to_form(&self) -> Result<Self::Form, String> {
        self.iter().map(T::to_form).collect()
    }

    fn from_form(form: Self::Form) -> Result<Self, String> {
        form.into_iter().map(T::from_form).collect()
    }
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    match text.trim() {
        "" => Err("this value must not be empty".to_owned()),
        text => text.parse().map_err(|error: T::Err| error.to_string()),
    }
}

/// Gives each type the form in which people write it.
macro_rules! as_text {
    ($($type:ty),+) => {$(
        impl Plain for $type {
            type Form = String;

            fn to_form(&self) -> Result<String, String> {
                Ok(self.to_string())
            }

            fn from_form(text: String) -> Result<Self, String> {
                parse(&text)
            }
        }
    )+};
}

as_text!(Address, Binary, ClusterId, CommitRule, JoinPolicy, PublicKey, ReleaseLine, Zone);

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decode<T>(text: &str, decoder: fn(Bytes) -> Result<T, DecodeError>) -> Result<T, String> {
    let bytes = BASE64_STANDARD.decode(text).map_err(|error| error.to_string())?;
    decoder(bytes.into()).map_err(|error| error.to_string())
}

/// Gives each type its own versioned encoding as its form, in base64.
macro_rules! as_base64 {
    ($($type:ty),+) => {$(
        impl Plain for $type {
            type Form = String;

            fn to_form(&self) -> Result<String, String> {
                Ok(base64(self.encode()))
            }

            fn from_form(text: String) -> Result<Self, String> {
                decode(&text, Self::decode)
            }
        }
    )+};
}

as_base64!(ClaimMark, ClaimWitness, EmergencyRecord, Plan, SignedPlan);
