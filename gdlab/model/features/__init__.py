"""The feature matrix on a device, dense or sparse. Both offer X w and Xᵀ s."""
