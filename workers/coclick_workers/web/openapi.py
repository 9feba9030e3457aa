"""Keeps the public OpenAPI schema names independent of Python class names."""

from collections.abc import Callable


def set_schema_name[T](name: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that publishes the class as `name` in `/openapi.json`."""

    def rename_class(cls: type[T]) -> type[T]:
        # Pydantic derives the schema's title from `__name__` and its key from `__qualname__`.
        cls.__name__ = cls.__qualname__ = name
        return cls

    return rename_class
