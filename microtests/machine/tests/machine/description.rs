//! Machine files and presets.
