def render_report(report):
    return ""
