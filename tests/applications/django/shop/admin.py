"""Puts the products in Django's admin site."""

from django.contrib import admin

from shop.models import Product

admin.site.register(Product)
