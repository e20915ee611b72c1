//! Random names that tell one lease, claim, ticket or event from all others in the fleet.

pub fn random_token() -> String {
    format!("{:016x}", rand::random::<u64>())
}
