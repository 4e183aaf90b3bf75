"""What each kind of model saves, as the `Field`s of its classes. `states` puts them together."""
