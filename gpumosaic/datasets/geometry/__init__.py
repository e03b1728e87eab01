"""The ways in which labels give a shape, as corners and rings."""
