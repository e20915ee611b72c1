"""The shop's addresses."""

from django.contrib import admin
from django.urls import include, path

from shop import views

urlpatterns = [
    path("", views.home),
    path("opening-day/<int:week>/", views.opening_day),
    path("greeting/", views.greeting),
    path("products/<int:number>/", views.product),
    path("language/", views.language),
    path("i18n/", include("django.conf.urls.i18n")),
    path("admin/", admin.site.urls),
]
