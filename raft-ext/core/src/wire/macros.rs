//! Field-by-field conversions. A field that is added on one side only fails to compile.

/// `convert!(Type, Encoded, put, take)` from two closures.
macro_rules! convert {
    ($ty:ty, $encoded:ty, |$this:ident| $put:expr, |$value:ident| $take:expr) => {
        impl $crate::wire::Wire<$encoded> for $ty {
            fn put(&self) -> $encoded {
                let $this = self;
                $put
            }

            fn take($value: $encoded) -> Result<Self, $crate::DecodeError> {
                $take
            }
        }
    };
}

/// Lets a type that converts to its message be a required field, or be encoded by itself. One that
/// has several formats says which of them a value needs.
macro_rules! required {
    ($ty:ident $(formats to $newest:literal, $format:expr)?) => {
        impl $crate::wire::Encoded for $ty {
            type Message = pb::$ty;
            $(
                const NEWEST: u8 = $newest;

                fn format(&self) -> u8 {
                    let format: fn(&$ty) -> u8 = $format;
                    format(self)
                }
            )?
        }

        convert!(
            $ty,
            Option<pb::$ty>,
            |this| Some(Wire::<pb::$ty>::put(this)),
            |value| match value {
                Some(value) => Wire::<pb::$ty>::take(value),
                None => Err($crate::DecodeError::malformed(concat!("missing ", stringify!($ty)))),
            }
        );
    };
}

/// A struct and the message of the same name, with an optional check of the decoded value.
/// `and holders` adds that field, which is sent as two lists so that level 1 can read the ids.
macro_rules! message {
    ($ty:ident { $($field:ident),* $(,)? } $(and $holders:ident)? $(if $valid:expr)? $(, formats to $newest:literal, $format:expr)?) => {
        convert!($ty, pb::$ty, |this| pb::$ty {
            $($field: Wire::put(&this.$field),)*
            $(
                $holders: this.$holders.iter().map(|holder| holder.id.0).collect(),
                holder_details: $crate::wire::values::put_details(&this.$holders),
            )?
        }, |value| {
            let taken = $ty {
                $($field: Wire::take(value.$field)?,)*
                $($holders: $crate::wire::values::take_holders(&value.$holders, value.holder_details)?,)?
            };
            $(
                let valid: fn(&$ty) -> bool = $valid;
                if !valid(&taken) {
                    return Err($crate::DecodeError::malformed(concat!("invalid ", stringify!($ty))));
                }
            )?
            Ok(taken)
        });
        required!($ty $(formats to $newest, $format)?);
    };
}

/// An enum and the message whose `kind` has the same alternatives, each with its payload.
/// `and New { payload: field } beside Old` adds one that is sent in a field of its own, with an empty `Old` as
/// the kind. That is what a build reads which does not know the field.
/// `New as Old(value)` adds one that is sent as a value which `Old` never has.
macro_rules! oneof {
    ($ty:ident in $module:ident {
        $($variant:ident $(($($unnamed:ident),*))? $({ $($named:ident),* })? => $payload:ident),* $(,)?
    } $(and $extra:ident { $inner:tt: $field:ident } beside $old:ident)* $(, $alias:ident as $meant:ident($value:expr))?) => {
        const _: () = {
            #[allow(unused_imports)]
            use pb::{$module::*, Nothing, OfEpoch, OfIndex, OfLine, OfMember, OfMembers};
            convert!($ty, pb::$ty, |this| {
                #[allow(clippy::useless_conversion)]
                let kind = match this {
                    $($ty::$variant $(($($unnamed),*))? $({ $($named),* })? => Kind::$variant($payload {
                        $($($unnamed: Wire::put($unnamed)),*)? $($($named: Wire::put($named)),*)?
                    }.into()),)*
                    $($ty::$extra { .. } => Kind::$old(Default::default()),)*
                    $($ty::$alias => return Wire::put(&$ty::$meant($value)),)?
                };
                pb::$ty {
                    kind: Some(kind),
                    $($field: if let $ty::$extra { $inner: extra } = this { Some(Wire::put(extra)) } else { None },)*
                }
            }, |value| match value.kind {
                $(Some(Kind::$old(old)) if value.$field.is_some() && old == Default::default() => {
                    Wire::take(value.$field.unwrap_or_default()).map(|extra| $ty::$extra { $inner: extra })
                })*
                $(Some(Kind::$variant(_payload)) => Ok($ty::$variant
                    $(($(Wire::take(_payload.$unnamed)?),*))?
                    $({ $($named: Wire::take(_payload.$named)?),* })?
                ),)*
                None => Err($crate::DecodeError::malformed(concat!("unknown ", stringify!($ty)))),
            }$(.map(|taken| if taken == $ty::$meant($value) { $ty::$alias } else { taken }))?);
        };
        required!($ty);
    };
}

/// An enum without payloads and the protobuf enum of the same name.
macro_rules! enumeration {
    ($ty:ident { $($variant:ident),* }) => {
        convert!($ty, i32, |this| match this { $($ty::$variant => pb::$ty::$variant.into()),* }, |value| {
            match pb::$ty::try_from(value) {
                $(Ok(pb::$ty::$variant) => Ok($ty::$variant),)*
                _ => Err($crate::DecodeError::malformed(concat!("unknown ", stringify!($ty)))),
            }
        });
    };
}
