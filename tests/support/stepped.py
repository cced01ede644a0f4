"""The node's workflow in this process, one step at a time, so that a test decides what happens in between."""

import json
from contextlib import suppress
from functools import partial

from dicom_node import peers
from dicom_node.admin import actions, exams
from dicom_node.priors.fetch import fetch_priors
from dicom_node.priors.ordered import fetch_for_order
from dicom_node.workflow.arrivals import Arrivals
from dicom_node.workflow.cache import ImageCache
from dicom_node.workflow.filing import file_signed
from dicom_node.workflow.job import Job
from dicom_node.workflow.ordered import analyse_ordered
from storage import clock, deliveries, leases, orders, searches, signatures, studies
from storage.retention import delete_old_images


class SteppedNode:
    def __init__(self, site, pipeline):
        self.site, self.database, self.pipeline = site, site.database, pipeline
        self.archives = peers.sources(site)
        self.deliver, self.cache = partial(peers.deliver, site), ImageCache(site)

    def queue(self):
        arriving = sorted(self.site.spool.arrivals(), key=lambda arrival: arrival[1])
        for key, _, sender in arriving:
            Arrivals(self.site).queue(key, sender)
        return bool(arriving)

    def search(self):
        claimed = searches.claim(self.database, [])
        for study_id in claimed:
            fetch_priors(self.site, study_id, self.archives)
        if order := orders.claim_search(self.database):
            fetch_for_order(self.site, order, self.archives)
        return bool(claimed or order)

    def work(self):
        if unfiled := signatures.claim(self.database):
            file_signed(self.site, self.pipeline, unfiled)
            return True
        if lease := leases.claim(self.database, "worker"):
            with suppress(leases.LeaseLost):
                Job(self.site, self.pipeline, self.cache, lease.study_id).run(lease)
        return lease is not None or analyse_ordered(self.site, self.pipeline)

    def send(self):
        due = deliveries.due_destinations(self.database)
        for name in sorted(due):
            if claimed := deliveries.claim(self.database, name):
                self.deliver(name, claimed)
        return bool(due)

    def run(self):
        """Until nothing is due."""
        for _ in range(200):
            if not (self.queue() or self.search() or self.work() or self.send()):
                return self
        raise AssertionError("the work does not end")

    def wait(self, seconds=700):
        clock.follow(clock.offset() + seconds)
        return self.run()

    def delete_images(self):
        delete_old_images(self.database, self.site.spool, 0)

    def act(self, action, images, *values):
        actions.act(self.site, action, self.study(images).id, "tester", *values)
        return self.run()

    def study(self, images):
        known = studies.with_uid(self.database, images[0].StudyInstanceUID)
        found = [one for one in known if one.patient_id == images[0].PatientID]
        return studies.get(self.database, found[0].id) if found else None

    def shown(self, images):
        return exams.details(self.site, self.study(images).id)

    def findings(self, images):
        return json.loads(self.study(images).reports[-1].findings)
