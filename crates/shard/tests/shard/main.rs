//! The Leases and the election, tested through the crate's public interface.

mod assignment;
