"""Tells reviewers apart by a lasting random cookie. This is for counting votes, and is not access control."""

import secrets
from urllib.parse import unquote

from starlette.responses import Response

from roadtest.core.jsonio import digest
from roadtest.production.review.queue import checked_name
from roadtest.store.reviewers import Reviewer, adopt_named_labels, rename, stored_reviewer
from roadtest.ui.server.viewer.page_request import PageRequest

_COOKIE = "roadtest_browser"
_NAME_COOKIE = "roadtest_reviewer"
"""The first release kept the name here. It is all that ties that release's labels to a browser."""
_LIFETIME_SECONDS = 400 * 86400


class Identity:
    """The reviewer behind one request."""

    def __init__(self, request: PageRequest, *, fresh: bool = False) -> None:
        self._request = request
        cookies = {} if fresh else request.http_request.cookies
        sent = cookies.get(_COOKIE, "")
        self._secret = sent if sent.isascii() and sent.isalnum() else secrets.token_hex(16)
        browser = digest(self._secret)
        stored = stored_reviewer(request.store, browser)
        self.reviewer = stored or Reviewer(unquote(cookies.get(_NAME_COOKIE, "")), browser)
        self._is_stored = stored is not None

    def for_writing(self) -> Reviewer:
        """Returns the reviewer, after taking any new name from the form.

        A name field that the person did not touch changes nothing, since the page may be older than a change of name.
        """
        request, store, browser = self._request, self._request.store, self.reviewer.browser
        if self.reviewer.given_name and not self._is_stored:
            adopt_named_labels(store, self.reviewer)
            self.reviewer = rename(store, browser, self.reviewer.given_name)
        name = checked_name(request.field("reviewer"))
        is_untouched = "reviewer" not in request.form or request.form.get("shown_name") == name
        if not is_untouched and name != self.reviewer.given_name:
            self.reviewer = rename(store, browser, name)
        self._is_stored = True
        return self.reviewer

    def remember(self, response: Response) -> Response:
        """Sets or renews the cookie."""
        response.set_cookie(_COOKIE, self._secret, _LIFETIME_SECONDS, httponly=True, samesite="lax")
        return response


def start_anew(request: PageRequest, response: Response) -> Response:
    """Makes the browser another reviewer, with no name and no labels."""
    response.delete_cookie(_NAME_COOKIE)
    return Identity(request, fresh=True).remember(response)
