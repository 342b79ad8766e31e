//! The fields of a certificate that issuing under it needs, and that rustls does not show.
//!
//! Nothing is trusted on their word: whatever is issued with them is verified afterwards. The
//! `x509-parser` crate would read them too, at the cost of a dozen more crates to build.

use std::time::SystemTime;

use rcgen::{DistinguishedName, DnType, DnValue};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use yasna::models::TaggedDerValue;
use yasna::{Tag, parse_der, tags};

type Der = Vec<u8>;

/// The first bytes of the optional fields `[0] version` and `[3] extensions`.
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
/// The object identifier 2.5.29.14.
const SUBJECT_KEY_IDENTIFIER: &[u8] = b"\x06\x03\x55\x1d\x0e";

/// A certificate, as RFC 5280 lays it out in section 4.1.
pub struct Certificate {
    pub issuer: Der,
    pub subject: Der,
    pub public_key: Der,
    pub key_identifier: Option<Vec<u8>>,
    pub expiry: SystemTime,
}

impl Certificate {
    /// Those in `pem` that can be read.
    pub fn all(pem: &str) -> impl Iterator<Item = Self> {
        CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().filter_map(|der| Self::parse(&der))
    }

    fn parse(der: &[u8]) -> Option<Self> {
        let mut fields = sequence(sequence(der)?.first()?)?;
        fields.retain(|field| !field.starts_with(&[VERSION]));
        let [_serial, _algorithm, issuer, validity, subject, public_key, rest @ ..] = &fields[..]
        else {
            return None;
        };
        let extensions = rest.iter().find(|field| field.starts_with(&[EXTENSIONS]));
        Some(Self {
            issuer: issuer.clone(),
            subject: subject.clone(),
            public_key: public_key.clone(),
            key_identifier: extensions.and_then(|der| key_identifier(der)),
            expiry: time(sequence(validity)?.last()?)?,
        })
    }

    /// Its subject, as `rcgen` needs it to name an issuer.
    pub fn name(&self) -> Option<DistinguishedName> {
        let mut name = DistinguishedName::new();
        for part in sequence(&self.subject)? {
            let attributes = parse_der(&part, |set| set.collect_set_of(|one| one.read_der()));
            let [kind, value] = &sequence(attributes.ok()?.first()?)?[..] else { return None };
            let kind = parse_der(kind, |kind| kind.read_oid()).ok()?;
            let value = parse_der(value, |value| value.read_tagged_der()).ok()?;
            name.push(DnType::from_oid(kind.components()), text(&value)?);
        }
        Some(name)
    }
}

fn sequence(der: &[u8]) -> Option<Vec<Der>> {
    parse_der(der, |sequence| sequence.collect_sequence_of(|field| field.read_der())).ok()
}

fn time(der: &[u8]) -> Option<SystemTime> {
    let short = parse_der(der, |time| time.read_utctime()).map(|time| *time.datetime());
    let long = parse_der(der, |time| time.read_generalized_time()).map(|time| *time.datetime());
    short.or(long).ok().map(SystemTime::from)
}

fn key_identifier(extensions: &[u8]) -> Option<Vec<u8>> {
    let list = parse_der(extensions, |field| field.read_tagged(Tag::context(3), |l| l.read_der()));
    let mut extensions = sequence(&list.ok()?)?.into_iter().filter_map(|one| sequence(&one));
    let found =
        extensions.find(|one| one.first().is_some_and(|id| id == SUBJECT_KEY_IDENTIFIER))?;
    let octets = |der: &[u8]| parse_der(der, |octets| octets.read_bytes()).ok();
    octets(&octets(found.last()?)?)
}

/// Names are compared byte for byte, so each part must keep its kind of string.
fn text(value: &TaggedDerValue) -> Option<DnValue> {
    let text = str::from_utf8(value.value()).ok()?;
    Some(match value.tag() {
        tags::TAG_UTF8STRING => DnValue::Utf8String(text.to_owned()),
        tags::TAG_PRINTABLESTRING => DnValue::PrintableString(text.try_into().ok()?),
        tags::TAG_IA5STRING => DnValue::Ia5String(text.try_into().ok()?),
        tags::TAG_TELETEXSTRING => DnValue::TeletexString(text.try_into().ok()?),
        _ => return None,
    })
}
