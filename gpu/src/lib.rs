//! CUDA and OpenCL backends for tidelock, loaded at run time.
