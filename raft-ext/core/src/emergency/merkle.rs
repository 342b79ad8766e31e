//! A hash tree, by which one signature covers many plans and each can be checked alone.

use bytes::{Buf, BufMut};
use sha2::{Digest, Sha256};

pub(super) type Hash = [u8; 32];

/// Stands beside the last hash of a row that has an odd number. Nothing hashes to it.
const NO_SIBLING: Hash = [0; 32];

/// Leaves and branches are hashed with different prefixes, so that neither passes for the other.
pub(super) fn leaf(bytes: &[u8]) -> Hash {
    Sha256::new().chain_update([0]).chain_update(bytes).finalize().into()
}

fn branch(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

/// Every row of hashes, from the leaves up to the root.
#[derive(Debug)]
pub(super) struct Tree(Vec<Vec<Hash>>);

impl Tree {
    pub fn new(leaves: Vec<Hash>) -> Self {
        let above = |row: &Vec<Hash>| {
            let parent = |pair: &[Hash]| branch(&pair[0], pair.get(1).unwrap_or(&NO_SIBLING));
            (row.len() > 1).then(|| row.chunks(2).map(parent).collect())
        };
        Self(std::iter::successors(Some(leaves), above).collect())
    }

    pub fn root(&self) -> Hash {
        self.0.last().and_then(|row| row.first()).copied().unwrap_or(NO_SIBLING)
    }

    /// Appends the proof for a leaf: its number, and the hash beside it in each row.
    pub fn prove(&self, number: u32, proof: &mut Vec<u8>) {
        proof.put_u32(number);
        for (height, row) in self.0[..self.0.len() - 1].iter().enumerate() {
            proof.extend(row.get((number as usize >> height) ^ 1).unwrap_or(&NO_SIBLING));
        }
    }
}

/// The root that a proof leads to from `leaf`, if it is a proof at all.
pub(super) fn root_of(leaf: Hash, mut proof: &[u8]) -> Option<Hash> {
    let number = proof.try_get_u32().ok()?;
    let (siblings, []) = proof.as_chunks() else { return None };
    let climb = |(hash, number): (Hash, u32), sibling| match number & 1 {
        0 => (branch(&hash, sibling), number >> 1),
        _ => (branch(sibling, &hash), number >> 1),
    };
    // With a number too large for the tree, one leaf would have many proofs.
    let (root, 0) = siblings.iter().fold((leaf, number), climb) else { return None };
    Some(root)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_its_own_leaf_only() {
        for count in 1..=9u8 {
            let tree = Tree::new((0..count).map(|n| leaf(&[n])).collect());
            for (number, other) in (0..count).flat_map(|n| (0..=count).map(move |m| (n, m))) {
                let mut proof = Vec::new();
                tree.prove(number.into(), &mut proof);
                assert_eq!(root_of(leaf(&[other]), &proof) == Some(tree.root()), number == other);
                assert_eq!(root_of(leaf(&[other]), &proof[..proof.len() - 1]), None);
            }
        }
    }
}
