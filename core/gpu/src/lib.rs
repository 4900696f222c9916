//! The GPU runtime seam, and schedules as stream programs.
