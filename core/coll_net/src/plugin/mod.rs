//! `ncclCollNet` v6 to v12, adapted to the seam.
