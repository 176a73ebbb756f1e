from django import forms
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from budgets.models import Manager, Node
from budgets.pages.scope import posted
from budgets.rights import require_admin
from budgets.services import users
from budgets.words import some_of
from common.forms import refusals_on
from common.paging import page_of
from common.tables.downloads import csv_download
from common.views import person


def _password(
    label: str, *, fill: str = "new-password", required: bool = True, help_text: str = ""
) -> forms.Field:
    widget = forms.PasswordInput(attrs={"autocomplete": fill})
    return forms.CharField(
        label=label, required=required, strip=False, max_length=1000, widget=widget, help_text=help_text
    )


class NewUserForm(forms.Form):
    name = forms.CharField(label="User name", help_text="As in the tree, and as the backend reports it.")
    email = forms.CharField(required=False, help_text="For notifications.")
    password = _password("Password", required=False, help_text="Without one they can't sign in.")
    admin = forms.BooleanField(required=False)


class UserForm(forms.Form):
    email = forms.CharField(required=False, help_text="For notifications.")
    password = _password("New password", required=False, help_text="Leave it empty to keep theirs.")
    admin = forms.BooleanField(required=False)
    active = forms.BooleanField(
        required=False, help_text="Otherwise they can't sign in, and their tokens stop."
    )


class PasswordForm(forms.Form):
    current = _password("Present password", fill="current-password")
    password = _password("New password")
    again = _password("New password again")

    def clean(self) -> None:
        if not self.errors and self.cleaned_data.pop("again") != self.cleaned_data["password"]:
            self.add_error("again", "The two are not the same.")


def listing(request: HttpRequest) -> HttpResponse:
    require_admin(person(request))
    sought = request.GET.get("q", "").strip()[:200]
    found = User.objects.filter(Q(username__icontains=sought) | Q(email__icontains=sought)).order_by(
        "username"
    )
    if "csv" in request.GET:
        rows = found.values_list("username", "email", "is_superuser", "is_active")
        return csv_download("users", ["name", "email", "admin", "active"], rows)
    form = NewUserForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            messages.success(request, f"Added {users.add_user(actor=person(request), **form.cleaned_data)}.")
            return redirect("users")
    page = page_of(request, found)
    context = {
        "form": form,
        "page": page,
        "rows": [(user, user.last_login and int(user.last_login.timestamp())) for user in page],
        "sought": sought,
        "awaited": some_of(_named_without_user(), 12),
    }
    return render(request, "budgets/users.html", context)


def one(request: HttpRequest, number: int) -> HttpResponse:
    require_admin(person(request))
    user = get_object_or_404(User, pk=number)
    form = UserForm(
        posted(request), initial={"email": user.email, "admin": user.is_superuser, "active": user.is_active}
    )
    if form.is_valid():
        with refusals_on(form):
            users.change_user(user, actor=person(request), **form.cleaned_data)
            messages.success(request, f"Saved {user}.")
            if user != request.user:
                return redirect("users")
            update_session_auth_hash(request, user)
            return redirect("users" if user.is_superuser else "home")
    lead = "Their nodes, and what they manage, are set in the budget."
    context = {
        "form": form,
        "heading": user.username,
        "lead": lead,
        "button": "Save",
        "back": reverse("users"),
    }
    return render(request, "budgets/form.html", context)


def change_password(request: HttpRequest) -> HttpResponse:
    user, form = person(request), PasswordForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            users.change_own_password(user, **form.cleaned_data)
            update_session_auth_hash(request, user)
            messages.success(request, "Changed your password.")
            return redirect("home")
    lead = "Your other browsers will be signed out. Your tokens go on working."
    context = {
        "form": form,
        "heading": "Your password",
        "lead": lead,
        "button": "Change",
        "back": reverse("home"),
    }
    return render(request, "budgets/form.html", context)


def _named_without_user() -> list[str]:
    people = Node.objects.filter(archived=False).exclude(username="").values_list("username", flat=True)
    managers = Manager.objects.filter(node__archived=False).values_list("username", flat=True)
    return sorted({*people, *managers} - set(User.objects.values_list("username", flat=True)))
