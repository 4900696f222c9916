//! HIP as a GPU runtime, and the cuMem and DMA-BUF gates.
