from scheduler.pages import urls as pages_urls

pages = [*pages_urls.pages]
api = [*pages_urls.api]
