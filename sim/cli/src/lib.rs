//! The tidelock command: check, plan, shrink, draw and run GPU programs without a GPU.
