"""The pages outside the admin site. Each treats caching in another way."""

from django.shortcuts import get_object_or_404, render
from django.utils.translation import gettext
from django.views.decorators.cache import cache_control, cache_page

from shop.models import Product


def page(request, text):
    return render(request, "page.html", {"text": text})


@cache_page(600)
def home(request):
    """Is the same for everyone."""
    return page(request, "Welcome to the shop")


@cache_page(600)
@cache_control(public=True)
def opening_day(request, week):
    """Is public and follows the language cookie, although Django only says `Vary: Accept-Language`."""
    return page(request, f"{gettext('Monday')} {week}")


@cache_control(public=True, max_age=600)
def greeting(request):
    """Is marked public by mistake, since it names the user."""
    return page(request, f"Hello, {request.user.get_username() or 'guest'}")


def product(request, number):
    """Says nothing about caching."""
    return page(request, get_object_or_404(Product, pk=number).name)


def language(request):
    """Shows the form that sets the language cookie."""
    return render(request, "language.html")
