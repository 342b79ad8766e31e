//! Wire and disk messages of raft-ext.
