from django.utils.deprecation import MiddlewareMixin


class PageMiddleware(MiddlewareMixin):
    """What every page needs around it."""
