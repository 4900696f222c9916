//! A fake amd_smi library.
