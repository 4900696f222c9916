//! A fake net plugin that uses every freedom of the contract.
