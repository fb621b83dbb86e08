"""What the tests in Chromium share."""

DESK = {"width": 1280, "height": 720}
PHONE = {"width": 390, "height": 700}
MARKUP = """</textarea>"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""


def card(page, key):
    return page.locator(f'article[id="{key}"]')


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()
